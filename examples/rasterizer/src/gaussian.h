// The maths of one Gaussian: its covariance, its projection and its colour.
// See Kerbl et al., "3D Gaussian Splatting for Real-Time Radiance Field Rendering" (2023).
#pragma once

#include <math.h>

#include "types.h"

namespace tiny {

// Added to the 2D covariance's diagonal, so that a splat covers about a pixel at least.
constexpr float kLowPass = 0.3f;

// Matrices are stored transposed, and projmatrix includes the view.
struct Camera {
  const float* viewmatrix;
  const float* projmatrix;
  const Vec3* position;
  int width, height;
  float tan_fovx, tan_fovy;
  float focal_x, focal_y;
};

struct Cov2D {
  float xx, xy, yy;
};

TINY_HOST_DEVICE Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
TINY_HOST_DEVICE Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
TINY_HOST_DEVICE Vec3 operator*(float s, Vec3 a) { return {s * a.x, s * a.y, s * a.z}; }
TINY_HOST_DEVICE float dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

// The linear part of one row of a transposed 4 x 4 matrix.
TINY_HOST_DEVICE Vec3 matrixRow(const float* matrix, int row) {
  return {matrix[row], matrix[4 + row], matrix[8 + row]};
}

// One coordinate of matrix * (point, 1).
TINY_HOST_DEVICE float transformed(const float* matrix, int row, Vec3 point) {
  return dot(matrixRow(matrix, row), point) + matrix[12 + row];
}

TINY_HOST_DEVICE Vec3 toView(const Camera& camera, Vec3 point) {
  const float* view = camera.viewmatrix;
  return {transformed(view, 0, point), transformed(view, 1, point), transformed(view, 2, point)};
}

TINY_HOST_DEVICE Vec2 toPixel(const Camera& camera, Vec3 point) {
  const float inv_w = 1.0f / (transformed(camera.projmatrix, 3, point) + 1e-7f);
  const float ndc_x = transformed(camera.projmatrix, 0, point) * inv_w;
  const float ndc_y = transformed(camera.projmatrix, 1, point) * inv_w;
  return {((ndc_x + 1) * camera.width - 1) / 2, ((ndc_y + 1) * camera.height - 1) / 2};
}

// Writes (R S)(R S)^T as xx, xy, xz, yy, yz, zz. The quaternion is used as given, not normalised.
TINY_HOST_DEVICE void covarianceFromScaleRotation(Vec3 s, Quat q, float* cov) {
  const Vec3 row_x = {s.x * (1 - 2 * (q.y * q.y + q.z * q.z)), s.y * 2 * (q.x * q.y - q.w * q.z),
                      s.z * 2 * (q.x * q.z + q.w * q.y)};
  const Vec3 row_y = {s.x * 2 * (q.x * q.y + q.w * q.z), s.y * (1 - 2 * (q.x * q.x + q.z * q.z)),
                      s.z * 2 * (q.y * q.z - q.w * q.x)};
  const Vec3 row_z = {s.x * 2 * (q.x * q.z - q.w * q.y), s.y * 2 * (q.y * q.z + q.w * q.x),
                      s.z * (1 - 2 * (q.x * q.x + q.y * q.y))};
  cov[0] = dot(row_x, row_x);
  cov[1] = dot(row_x, row_y);
  cov[2] = dot(row_x, row_z);
  cov[3] = dot(row_y, row_y);
  cov[4] = dot(row_y, row_z);
  cov[5] = dot(row_z, row_z);
}

// a^T cov b, for a covariance packed as above.
TINY_HOST_DEVICE float bilinear(Vec3 a, const float* cov, Vec3 b) {
  return a.x * dot({cov[0], cov[1], cov[2]}, b) + a.y * dot({cov[1], cov[3], cov[4]}, b) +
         a.z * dot({cov[2], cov[4], cov[5]}, b);
}

TINY_HOST_DEVICE float clampMagnitude(float value, float limit) {
  return fminf(limit, fmaxf(-limit, value));
}

// Carries a world-space covariance through the projection, linearised at the view-space mean.
TINY_HOST_DEVICE Cov2D projectCovariance(const Camera& camera, Vec3 view, const float* cov) {
  // The linearisation is poor far outside the image, so the slopes stop a little beyond its edge.
  const float slope_x = clampMagnitude(view.x / view.z, 1.3f * camera.tan_fovx);
  const float slope_y = clampMagnitude(view.y / view.z, 1.3f * camera.tan_fovy);
  // The gradients of the pixel's two coordinates with respect to the world-space position.
  const Vec3 ahead = matrixRow(camera.viewmatrix, 2);
  const Vec3 du = camera.focal_x / view.z * (matrixRow(camera.viewmatrix, 0) - slope_x * ahead);
  const Vec3 dv = camera.focal_y / view.z * (matrixRow(camera.viewmatrix, 1) - slope_y * ahead);
  return {bilinear(du, cov, du) + kLowPass, bilinear(du, cov, dv),
          bilinear(dv, cov, dv) + kLowPass};
}

TINY_HOST_DEVICE float determinant(Cov2D cov) { return cov.xx * cov.yy - cov.xy * cov.xy; }

// Three standard deviations along the longer axis, in pixels. NaN if both eigenvalues are negative.
TINY_HOST_DEVICE float splatRadius(Cov2D cov) {
  const float half_trace = (cov.xx + cov.yy) / 2;
  const float discriminant = fmaxf(0.1f, half_trace * half_trace - determinant(cov));
  const float largest_eigenvalue = half_trace + sqrtf(discriminant);
  return ceilf(3 * sqrtf(largest_eigenvalue));
}

// The colour seen along `direction`, from real spherical harmonics of degree 0 to 3. Not clamped.
TINY_HOST_DEVICE Vec3 colorFromSH(int degree, const Vec3* sh, Vec3 direction) {
  const Vec3 unit = 1 / sqrtf(dot(direction, direction)) * direction;
  const float x = unit.x, y = unit.y, z = unit.z;
  const float xx = x * x, yy = y * y, zz = z * z;
  const float basis[16] = {
      0.28209479f,

      -0.48860251f * y,
      0.48860251f * z,
      -0.48860251f * x,

      1.09254843f * x * y,
      -1.09254843f * y * z,
      0.31539157f * (3 * zz - 1),
      -1.09254843f * x * z,
      0.54627422f * (xx - yy),

      -0.59004359f * y * (3 * xx - yy),
      2.89061144f * x * y * z,
      -0.45704580f * y * (5 * zz - 1),
      0.37317633f * z * (5 * zz - 3),
      -0.45704580f * x * (5 * zz - 1),
      1.44530572f * z * (xx - yy),
      -0.59004359f * x * (xx - 3 * yy),
  };
  Vec3 color = {0.5f, 0.5f, 0.5f};
  for (int i = 0; i < (degree + 1) * (degree + 1); ++i) color = color + basis[i] * sh[i];
  return color;
}

}  // namespace tiny
