// What the agent knows of torch's operators. A check may keep a table of its own, of the same rows.
// tests/unit/agent/test_operator_table.py finds every such table, and holds it against the schemas.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace gdb_torch {

// A `*` at either end of the pattern stands for any text.
inline bool fits(std::string_view text, std::string_view pattern) {
  const bool is_open_before = pattern.front() == '*', is_open_after = pattern.back() == '*';
  if (is_open_before) pattern.remove_prefix(1);
  if (is_open_after) pattern.remove_suffix(1);
  if (text.size() < pattern.size()) return false;
  if (is_open_before && is_open_after) return text.find(pattern) != text.npos;
  if (is_open_before) return text.substr(text.size() - pattern.size()) == pattern;
  if (is_open_after) return text.substr(0, pattern.size()) == pattern;
  return text == pattern;
}

// A plain name stands for every overload of that operator of `aten`, and for no other form of it.
// A name with a `*` is a pattern for the whole name, with its namespace.
template <typename Facts>
struct Operators {
  Facts facts;
  std::initializer_list<std::string_view> names;

  bool has(std::string_view operator_name) const {
    constexpr std::string_view kAten = "aten::";
    const bool is_aten = operator_name.substr(0, kAten.size()) == kAten;
    for (const std::string_view name : names) {
      const bool is_pattern = name.front() == '*' || name.back() == '*';
      if (is_pattern && fits(operator_name, name)) return true;
      if (!is_pattern && is_aten && operator_name.substr(kAten.size()) == name) return true;
    }
    return false;
  }
};

// The operators of `aten` that have an argument which fits one of the names.
template <typename Facts>
struct OperatorsTaking {
  Facts facts;
  std::initializer_list<std::string_view> names;

  bool has(std::string_view argument) const {
    const auto is_it = [&](std::string_view name) { return fits(argument, name); };
    return std::any_of(names.begin(), names.end(), is_it);
  }
};

using OperatorFacts = uint32_t;

namespace fact {

enum : OperatorFacts {
  // It only makes a view or an empty tensor, or asks about one. Most calls are such.
  kComputesNothing = 1 << 0,
  // It is common, and takes no indices. Its own arguments say all that there is to say.
  kLeaf = 1 << 1,
  kResizes = 1 << 2,        // It gives its first argument other memory.
  kMakesEmpty = 1 << 3,     // Its result has elements that nothing has written.
  kMakesOutput = 1 << 4,    // An extension makes the tensors that it will write with it.
  kAdoptsData = 1 << 5,     // No operator has written its values.
  kIgnoresValues = 1 << 6,  // It reads no element of its inputs.
  kOverwrites = 1 << 7,     // It reads no element of the arguments that it writes.
  kOnlyCopies = 1 << 8,     // Its result has NaN or Inf just if an input has.
  kPlacesNumber = 1 << 9,   // It puts a number that it is given into its result, as for a mask.
  kOnlyMoves = 1 << 10,     // It does no arithmetic.
  kElementwise = 1 << 11,
  kProduct = 1 << 12,
  kTestsFiniteness = 1 << 13,   // A loss scaler may find an overflow with it.
  kGivesToPython = 1 << 14,     // Its result is a Python value.
  kMayStartBackward = 1 << 15,  // `backward()` calls it on the loss.
  kSetsData = 1 << 16,          // `x.data = y` calls it.
  kForEach = 1 << 17,           // It works on lists, item by item.
  kOwn = 1 << 18,               // Its kernels are torch's, and not an extension's.
  kUsesLibrary = 1 << 19,  // It may hand memory to a library that expects torch's usual alignment.
  kCollective = 1 << 20,
  kFunctional = 1 << 21,       // As a collective, it changes an input only in its in-place form.
  kSendsNothing = 1 << 22,     // As a collective, it only waits, or wraps a tensor.
  kMayBeRandom = 1 << 23,      // Not every such operator has torch's tag for that.
  kKeepsStatistics = 1 << 24,  // It updates running statistics, though its schema does not say so.
  kReceivesInPlace = 1 << 25,  // It receives into its inputs, though its name does not say so.
  kTakesAModel = 1 << 26,      // Of any tensor after its first, it needs only the shape or type.
  kOnlySizes = 1 << 27,        // The same goes for all of its tensors.
};

// An operator has one row by its name, and the facts of every pattern that it fits too.
// clang-format off
inline const Operators<OperatorFacts> kOperators[] = {
    {kComputesNothing,
     {"alias", "as_strided", "as_strided_", "chunk", "detach", "detach_", "expand", "expand_as",
      "narrow", "permute", "record_stream", "_reshape_alias", "resolve_conj", "resolve_neg",
      "result_type", "select", "slice", "split", "split_with_sizes", "squeeze", "squeeze_", "t",
      "transpose", "unbind", "unflatten", "_unsafe_view", "unsqueeze", "unsqueeze_", "view",
      "view_as", "view_as_complex", "view_as_real"}},
    {kComputesNothing | kMakesEmpty | kMakesOutput, {"empty", "empty_like", "empty_strided"}},
    {kComputesNothing | kMakesEmpty | kMakesOutput | kIgnoresValues,
     {"new_empty", "new_empty_strided"}},
    {kComputesNothing | kAdoptsData, {"lift_fresh"}},
    {kComputesNothing | kSetsData, {"_has_compatible_shallow_copy_type"}},
    {kLeaf,
     {"addmm", "batch_norm", "bmm", "conv1d", "conv2d", "convolution_backward", "gelu",
      "layer_norm", "log_softmax", "mean", "mm", "native_dropout_backward",
      "native_layer_norm_backward", "scaled_dot_product_attention", "silu", "softmax", "sum"}},
    {kResizes | kMakesEmpty | kMakesOutput, {"resize_"}},
    {kMakesEmpty, {"empty_permuted"}},
    {kMakesOutput | kIgnoresValues | kOnlyCopies, {"new_zeros"}},
    {kMakesOutput | kIgnoresValues | kOnlyCopies | kLeaf, {"zeros_like"}},
    {kMakesOutput | kIgnoresValues | kPlacesNumber, {"full_like", "new_full"}},
    {kMakesOutput | kOnlyCopies | kLeaf, {"zeros"}},
    {kMakesOutput | kPlacesNumber, {"full"}},
    {kAdoptsData, {"set_"}},
    {kIgnoresValues, {"normal_", "randint_like", "uniform_"}},
    {kIgnoresValues | kOnlyCopies, {"new_ones", "rand_like", "randn_like"}},
    {kIgnoresValues | kOnlyCopies | kLeaf, {"zero_"}},
    {kOverwrites | kPlacesNumber | kLeaf, {"fill_"}},
    {kOverwrites | kOnlyCopies, {"_foreach_zero_"}},
    {kOverwrites | kElementwise, {"_foreach_copy_"}},
    {kOverwrites | kElementwise | kLeaf, {"copy_"}},
    {kOnlyCopies, {"cat", "ones", "rand", "randn", "stack"}},
    {kOnlyCopies | kLeaf,
     {"clone", "contiguous", "flatten", "neg", "reshape", "select_backward", "slice_backward"}},
    {kPlacesNumber,
     {"constant_pad_nd", "fill", "fill_diagonal_", "index_fill", "index_fill_", "pad",
      "pad_sequence", "scalar_tensor", "scatter", "scatter_", "threshold", "threshold_"}},
    {kPlacesNumber | kElementwise, {"masked_fill", "masked_fill_", "where"}},
    {kPlacesNumber | kTestsFiniteness, {"nan_to_num", "nan_to_num_"}},
    {kOnlyMoves,
     {"amax", "amin", "clamp_max", "clamp_max_", "clamp_min", "clamp_min_", "embedding", "flip",
      "gather", "index", "index_select", "masked_select", "max", "max_pool1d", "max_pool2d",
      "max_pool3d", "min", "relu_", "repeat", "repeat_interleave", "roll", "sort", "take",
      "take_along_dim", "tile", "topk", "tril", "tril_", "triu", "triu_"}},
    {kOnlyMoves | kLeaf, {"relu", "threshold_backward"}},
    {kOnlyMoves | kElementwise, {"abs", "abs_", "clamp", "clamp_"}},
    {kElementwise,
     {"acos", "acos_", "acosh", "acosh_", "addcdiv", "addcmul", "arccos", "arccos_", "arccosh",
      "arccosh_", "arcsin", "arcsin_", "arcsinh", "arcsinh_", "arctan", "arctan_", "arctanh",
      "arctanh_", "asin", "asin_", "asinh", "asinh_", "atan", "atan_", "atan2", "atan2_", "atanh",
      "atanh_", "copy", "cos", "cos_", "cosh", "cosh_", "digamma", "digamma_", "dropout_", "erfinv",
      "erfinv_", "exp_", "exp2", "exp2_", "expm1", "expm1_", "floor_divide", "floor_divide_",
      "fmod", "fmod_", "lerp", "lgamma", "lgamma_", "log", "log_", "log10", "log10_", "log1p",
      "log1p_", "log2", "log2_", "logit", "logit_", "native_dropout", "pow_", "reciprocal",
      "reciprocal_", "remainder", "remainder_", "rsqrt_", "rsub", "sigmoid_backward", "sin", "sin_",
      "sinh", "sinh_", "special_digamma", "special_erfinv", "special_exp2", "special_expm1",
      "special_log1p", "special_logit", "special_xlogy", "sqrt_", "square", "square_", "sub_",
      "tan", "tan_", "tanh", "tanh_", "tanh_backward", "true_divide", "true_divide_", "type_as",
      "xlogy", "xlogy_"}},
    {kElementwise,
     {"_foreach_abs", "_foreach_abs_", "_foreach_acos", "_foreach_acos_", "_foreach_add",
      "_foreach_add_", "_foreach_addcdiv", "_foreach_addcdiv_", "_foreach_addcmul",
      "_foreach_addcmul_", "_foreach_asin", "_foreach_asin_", "_foreach_atan", "_foreach_atan_",
      "_foreach_copy", "_foreach_cos", "_foreach_cos_", "_foreach_cosh", "_foreach_cosh_",
      "_foreach_div", "_foreach_div_", "_foreach_exp", "_foreach_exp_", "_foreach_expm1",
      "_foreach_expm1_", "_foreach_lerp", "_foreach_lerp_", "_foreach_lgamma", "_foreach_lgamma_",
      "_foreach_log", "_foreach_log_", "_foreach_log10", "_foreach_log10_", "_foreach_log1p",
      "_foreach_log1p_", "_foreach_log2", "_foreach_log2_", "_foreach_mul", "_foreach_mul_",
      "_foreach_pow", "_foreach_pow_", "_foreach_reciprocal", "_foreach_reciprocal_",
      "_foreach_rsqrt", "_foreach_rsqrt_", "_foreach_sin", "_foreach_sin_", "_foreach_sinh",
      "_foreach_sinh_", "_foreach_sqrt", "_foreach_sqrt_", "_foreach_sub", "_foreach_sub_",
      "_foreach_tan", "_foreach_tan_", "_foreach_tanh", "_foreach_tanh_"}},
    {kElementwise | kLeaf,
     {"add", "add_", "addcdiv_", "addcmul_", "div", "div_", "dropout", "exp", "lerp_", "pow",
      "rsqrt", "sqrt", "sub", "to", "_to_copy"}},
    {kElementwise | kProduct | kLeaf, {"mul", "mul_"}},
    {kTestsFiniteness,
     {"_amp_foreach_non_finite_check_and_unscale", "_amp_foreach_non_finite_check_and_unscale_",
      "eq", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "ne"}},
    {kTestsFiniteness | kGivesToPython, {"_local_scalar_dense"}},
    {kTestsFiniteness | kGivesToPython | kLeaf, {"item"}},
    {kGivesToPython, {"is_nonzero"}},
    {kMayStartBackward | kLeaf, {"ones_like"}},

    {kLeaf, {"aten::_foreach_*", "*_attention_*"}},
    {kTakesAModel, {"*_as", "*_as_"}},
    {kOnlySizes, {"*_like", "aten::new_*", "aten::is_same_size*", "aten::is_set_to*"}},
    {kForEach, {"aten::_foreach_*", "aten::_fused_*", "aten::_amp_foreach_*"}},
    {kMayBeRandom, {"*dropout*", "*multi_head*", "*rand*", "*transformer*"}},
    {kOwn,
     {"aten::*", "_dtensor::*", "fsdp::*", "inductor::*", "mkl::*", "mkldnn::*",
      "mkldnn_prepacked::*", "onednn::*", "prepacked::*", "prim::*", "prims::*", "profiler::*",
      "quantized*", "_quantized*", "sparse::*", "symm_mem::*"}},
    {kOwn | kCollective, {"c10d::*", "c10d_*", "_c10d_*"}},
    {kFunctional, {"c10d_functional*", "_c10d_functional*"}},
    {kReceivesInPlace, {"*::batch_p2p_ops"}},
    {kSendsNothing, {"*barrier*", "*wait_tensor*", "*wrap_tensor*"}},
    {kUsesLibrary,
     {"*attention*", "*batch_norm*", "*cholesky*", "*conv*", "*ctc*", "*dnn*", "*eig*", "*fft*",
      "*gru*", "*linalg*", "*linear*", "*lstm*", "*lu_*", "*matmul*", "*mkl*", "*mm", "*mm_*",
      "*prepack*", "*qr*", "*quantized*", "*rnn*", "*solve*", "*sparse*", "*svd*"}},
};
// clang-format on

inline const OperatorsTaking<OperatorFacts> kArguments[] = {
    {kMayBeRandom, {"dropout*", "generator"}},
    {kKeepsStatistics, {"running_mean"}},
};

}  // namespace fact

// `name` has its namespace. `arguments` are the arguments' names, each followed by a comma.
inline OperatorFacts facts_of(std::string_view name, std::string_view arguments = {}) {
  OperatorFacts facts = 0;
  for (const auto& row : fact::kOperators) {
    if (row.has(name)) facts |= row.facts;
  }
  if (!fits(name, "aten::*")) return facts;
  for (size_t end = arguments.find(','); end != arguments.npos; end = arguments.find(',')) {
    for (const auto& row : fact::kArguments) {
      if (row.has(arguments.substr(0, end))) facts |= row.facts;
    }
    arguments.remove_prefix(end + 1);
  }
  return facts;
}

}  // namespace gdb_torch
