// How each of torch's operators carries the elements of its inputs into its results. An operator
// that is not listed here may do anything, so only an exact copy is followed through it.
#pragma once

#include <algorithm>

#include "core/checked_calls.h"

namespace gdb_torch::memory {

enum class Flow {
  kUnknown,
  kIgnores,  // It takes only a shape or a type from its inputs.

  // Each element of the result is made from those at the same position in the inputs.
  kCopies,      // Its first argument, in order, perhaps in another shape or type.
  kDepends,     // Every one of them matters.
  kMultiplies,  // A zero in one hides the others, unless they are NaN.
  kEither,      // Anything but a zero in one hides the others.
  kChooses,     // A condition chooses between two.
  kMaps,        // Only a NaN in the result shows that an input has mattered.

  kArranges,  // It copies every element to some position, bit for bit.
  kMoves,     // It copies some elements to other positions, bit for bit.
  kPicks,     // The same, from its first argument, by the indices or the mask in another.
  kReduces,   // Every element matters to the result, and a NaN gives NaN.
  kRanks,     // Every element matters to the result, in a way that leaves no trace.
  kFinds,     // The same, and they decide the result's size too.
  kMixes,     // A NaN gives NaN, but other values may be multiplied by zero.
  kScores,    // The same, but it gives NaN of its own if it is told to ignore every label.
  kTells,     // It gives Python a value that depends on every element.
};

struct FlowOfCall {
  Flow flow = Flow::kUnknown;
  bool keeps_nan = false;  // Whether it passes NaN on, and makes none from finite inputs.
  bool indexes = false;    // Whether its integer arguments, after the first, are indices.

  bool is_by_position() const { return flow >= Flow::kCopies && flow <= Flow::kMaps; }
  bool only_moves() const { return flow >= Flow::kArranges && flow <= Flow::kPicks; }
  bool uses_all() const {
    return flow == Flow::kArranges || (flow >= Flow::kReduces && flow <= Flow::kFinds);
  }
};

// clang-format off
inline const Operators<FlowOfCall> kFlows[] = {
    {{Flow::kIgnores},
     {"exponential", "exponential_", "is_same_size", "ones_like", "random", "random_", "set",
      "set_"}},
    {{Flow::kCopies, true},
     {"clone", "contiguous", "flatten", "pin_memory", "_pin_memory", "ravel", "reshape",
      "reshape_as", "to", "_to_copy", "type_as"}},
    {{Flow::kDepends, true},
     {"abs", "abs_", "add", "add_", "atan", "atan_", "ceil", "ceil_", "copy", "copy_", "cos",
      "cos_", "elu", "elu_", "erf", "erf_", "exp", "exp_", "exp2", "exp2_", "expm1", "expm1_",
      "fill_", "floor", "floor_", "gelu", "gelu_", "leaky_relu", "leaky_relu_", "mish", "mish_",
      "neg", "neg_", "positive", "round", "round_", "rsub", "sigmoid", "sigmoid_", "silu", "silu_",
      "sin", "sin_", "softplus", "square", "square_", "sub", "sub_", "tanh", "tanh_", "trunc",
      "trunc_"}},
    {{Flow::kDepends},
     {"acos", "acos_", "asin", "asin_", "bitwise_not", "bitwise_not_", "bitwise_xor",
      "bitwise_xor_", "cosh", "cosh_", "eq", "eq_", "ge", "ge_", "gt", "gt_", "isclose", "__ixor__",
      "le", "le_", "log", "log_", "log10", "log10_", "log1p", "log1p_", "log2", "log2_",
      "logical_not", "logical_not_", "logical_xor", "logical_xor_", "logit", "logit_", "lt", "lt_",
      "ne", "ne_", "reciprocal", "reciprocal_", "rsqrt", "rsqrt_", "sgn", "sgn_", "sign", "sign_",
      "signbit", "sinh", "sinh_", "sqrt", "sqrt_", "tan", "tan_", "__xor__"}},
    {{Flow::kMultiplies, true}, {"mul", "mul_", "multiply", "multiply_"}},
    {{Flow::kMultiplies},
     {"__and__", "bitwise_and", "bitwise_and_", "div", "div_", "divide", "divide_", "__iand__",
      "logical_and", "logical_and_", "true_divide", "true_divide_"}},
    {{Flow::kEither},
     {"bitwise_or", "bitwise_or_", "__ior__", "logical_or", "logical_or_", "__or__"}},
    {{Flow::kChooses, true}, {"masked_fill", "masked_fill_", "where"}},
    {{Flow::kMaps, true},
     {"addcmul", "addcmul_", "clamp", "clamp_", "clamp_max", "clamp_max_", "clamp_min",
      "clamp_min_", "clip", "clip_", "dropout", "dropout_", "gelu_backward", "hardtanh",
      "hardtanh_", "lerp", "lerp_", "maximum", "minimum", "native_dropout_backward", "relu",
      "relu_", "sigmoid_backward", "silu_backward", "tanh_backward"}},
    {{Flow::kMaps},
     {"addcdiv", "addcdiv_", "atan2", "atan2_", "floor_divide", "floor_divide_", "fmod", "fmod_",
      "hypot", "hypot_", "leaky_relu_backward", "pow", "pow_", "remainder", "remainder_",
      "threshold", "threshold_", "threshold_backward", "xlogy", "xlogy_"}},
    {{Flow::kArranges, true},
     {"cat", "concat", "flip", "hstack", "roll", "stack", "_stack", "vstack"}},
    {{Flow::kMoves, true},
     {"constant_pad_nd", "diag", "diag_embed", "pad", "repeat", "repeat_interleave",
      "select_backward", "slice_backward", "tile", "tril", "tril_", "triu", "triu_"}},
    {{Flow::kMoves}, {"resize", "resize_", "resize_as", "resize_as_"}},
    {{Flow::kMoves, true, true},
     {"index_copy", "index_copy_", "index_fill", "index_fill_", "index_put", "index_put_",
      "masked_scatter", "masked_scatter_", "scatter", "scatter_"}},
    {{Flow::kPicks, true, true},
     {"embedding", "gather", "index", "index_select", "masked_select", "take", "take_along_dim"}},
    {{Flow::kReduces, true},
     {"amax", "amin", "cumsum", "cumsum_", "linalg_norm", "linalg_vector_norm", "log_softmax",
      "_log_softmax", "logsumexp", "max", "mean", "min", "norm", "softmax", "_softmax", "sum"}},
    {{Flow::kRanks},
     {"argmax", "argmin", "argsort", "count_nonzero", "kthvalue", "median", "sort", "std", "topk",
      "var"}},
    {{Flow::kFinds}, {"argwhere", "nonzero", "nonzero_numpy", "_unique", "_unique2"}},
    {{Flow::kMixes, true},
     {"adaptive_avg_pool2d", "_adaptive_avg_pool2d", "addmm", "addmm_", "addmv", "addmv_",
      "avg_pool2d", "baddbmm", "baddbmm_", "batch_norm", "bmm", "conv1d", "conv2d", "conv3d",
      "convolution", "_convolution", "convolution_backward", "cross", "dot", "einsum", "group_norm",
      "l1_loss", "layer_norm", "linalg_cross", "linear", "_log_softmax_backward_data", "matmul",
      "max_pool2d", "mm", "mse_loss", "mse_loss_backward", "mv", "native_batch_norm_backward",
      "native_layer_norm_backward", "outer", "prod", "scaled_dot_product_attention",
      "_scaled_dot_product_attention", "smooth_l1_loss", "_softmax_backward_data",
      "upsample_bilinear2d"}},
    {{Flow::kMixes, true, true},
     {"index_add", "index_add_", "_index_put_impl", "_index_put_impl_", "scatter_add",
      "scatter_add_"}},
    {{Flow::kScores, true}, {"cross_entropy_loss", "nll_loss", "nll_loss_nd"}},
    {{Flow::kTells}, {"allclose", "equal"}},
};
// clang-format on

inline FlowOfCall flow_of(const CheckedCall& call) {
  if (call.signature.origin != Origin::kTorch) return {};
  if (call.traits.ignores_values) return {Flow::kIgnores};
  const SignatureParts parts = parts_of(call.signature.text);
  // With two tensors these are maximum and minimum, and with one this is nonzero.
  const bool is_extreme = parts.name == "aten::max" || parts.name == "aten::min";
  if (is_extreme && call.inputs.size() > 1) return {Flow::kMaps, true};
  if (parts.name == "aten::where" && parts.arguments == "condition,") return {Flow::kFinds};
  for (const auto& row : kFlows) {
    if (!row.has(parts.name)) continue;
    // A bit that is set hides only that bit of a wider integer.
    const auto is_wide = [](const Operand& in) { return in.view.type() != c10::ScalarType::Bool; };
    const bool ors_bits = row.facts.flow == Flow::kEither && !fits(parts.name, "aten::logical_*");
    if (ors_bits && std::any_of(call.inputs.begin(), call.inputs.end(), is_wide)) return {};
    return row.facts;
  }
  return {};
}

}  // namespace gdb_torch::memory
