#include <nanobind/ndarray.h>

using Matrix = nanobind::ndarray<const float, nanobind::ndim<2>, nanobind::device::cpu>;

float corner(Matrix matrix) {
  auto view = matrix.view();
  Matrix absent;
  return view(0, 0);
}

NB_MODULE(arrays, module) { module.def("corner", corner); }
