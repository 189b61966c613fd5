// CuTe's tensors and mdspan, on the host and in a kernel. Each is also printed through its own
// indexing, as "NAME SIZES: VALUES", which is what the debugger must agree with.
#include <cstdio>
#include <cuda/std/mdspan>
#include <cute/tensor.hpp>

using namespace cute;
namespace standard = cuda::std;

template <class Matrix>
__host__ __device__ void say(const char* name, Matrix&& matrix, int rows, int columns) {
  printf("%s %d %d:", name, rows, columns);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) printf(" %g", float(matrix(row, column)));
  }
  printf("\n");
}
#define SAY_TENSOR(t) say(#t, t, size<0>(t), size<1>(t))
#define SAY_SPAN(s) say(#s, s, s.extent(0), s.extent(1))

__host__ __device__ __noinline__ void stop_here() { printf("stopping\n"); }

__host__ __device__ void views(float* global, half_t* shared, int three) {
  for (int n = 0; n < 512; ++n) shared[n] = half_t(n / 4.0f);
  Tensor rows = make_tensor(make_gmem_ptr(global), make_shape(three, 5), LayoutRight{});
  Tensor fixed = make_tensor(global + 7, Layout<Shape<_4, _2>, Stride<_3, _0>>{});
  Tensor nested = make_tensor(
      make_gmem_ptr(global), make_shape(make_shape(_2{}, three), make_shape(2, make_shape(_2{}, 2))),
      make_stride(make_stride(30L, _1{}), make_stride(_3{}, make_stride(100, _12{}))));
  Tensor backwards = make_tensor(global + 40, make_shape(three, _2{}), make_stride(-2, Int<-9>{}));
  Tensor tile = make_tensor(make_smem_ptr(shared), Layout<Shape<_4, _8>>{});
  auto swizzle = composition(Swizzle<2, 1, 2>{}, Layout<Shape<_4, _8>, Stride<_8, _1>>{});
  Tensor swizzled = make_tensor(make_smem_ptr(shared), swizzle);
  Tensor corner = local_tile(swizzled, Shape<_2, _4>{}, make_coord(1, three - 2));
  Tensor by_address = make_tensor(
      make_smem_ptr(shared, Swizzle<3, 4, 3>{}), Layout<Shape<_8, _16>, Stride<_64, _1>>{});
  Tensor fragment = make_tensor<float>(Shape<Shape<_2, _2>, _3>{});
  for (int n = 0; n < size(fragment); ++n) fragment(n) = n * 1.5f;
  Tensor coordinates = make_identity_tensor(make_shape(three, 2));

  using Extents = standard::extents<int, standard::dynamic_extent, 4>;
  standard::mdspan<const float, Extents> right(global, three);
  standard::mdspan<float, standard::dextents<size_t, 2>, standard::layout_left> left(global, 2, 5);
  standard::mdspan strided(
      global, standard::layout_stride::mapping(Extents(three), standard::array<int, 2>{2, 10}));

  SAY_TENSOR(rows), SAY_TENSOR(fixed), SAY_TENSOR(nested), SAY_TENSOR(backwards);
  SAY_TENSOR(tile), SAY_TENSOR(swizzled), SAY_TENSOR(corner), SAY_TENSOR(by_address);
  SAY_TENSOR(fragment), SAY_SPAN(right), SAY_SPAN(left), SAY_SPAN(strided);
  stop_here();
  printf("%d\n", int(size(coordinates)));
}

__global__ void kernel(float* global, int three) {
  __shared__ __align__(1024) half_t shared[512];
  views(global, shared, three);
}

int main(int count, char**) {
  setvbuf(stdout, nullptr, _IONBF, 0);
  float numbers[256], *on_device;
  for (int n = 0; n < 256; ++n) numbers[n] = n + 0.5f;
  alignas(1024) half_t halves[512];
  if (count == 1) {
    views(numbers, halves, 3);
    return 0;
  }
  cudaMalloc(&on_device, sizeof numbers);
  cudaMemcpy(on_device, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  kernel<<<1, 1>>>(on_device, 3);
  return cudaDeviceSynchronize();
}
