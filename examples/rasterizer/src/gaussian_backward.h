// The derivatives of gaussian.h. Each function takes the gradient of a loss L with respect to its
// namesake's result, and gives the gradients with respect to the inputs.
//
// A packed symmetric matrix holds each off-diagonal entry once, so that entry's gradient is the sum
// over its two places in the full matrix.
#pragma once

#include "gaussian.h"

namespace tiny {

// matrix * v, for a symmetric matrix packed as xx, xy, xz, yy, yz, zz.
TINY_HOST_DEVICE Vec3 symmetricTimes(const float* matrix, Vec3 v) {
  return {dot({matrix[0], matrix[1], matrix[2]}, v), dot({matrix[1], matrix[3], matrix[4]}, v),
          dot({matrix[2], matrix[4], matrix[5]}, v)};
}

TINY_HOST_DEVICE Vec3 toViewBackward(const Camera& camera, Vec3 dL_dview) {
  const float* view = camera.viewmatrix;
  return dL_dview.x * matrixRow(view, 0) + dL_dview.y * matrixRow(view, 1) +
         dL_dview.z * matrixRow(view, 2);
}

// The perspective division in toPixel. Returns the gradient of `point`.
TINY_HOST_DEVICE Vec3 toNdcBackward(const Camera& camera, Vec3 point, Vec3 dL_dndc) {
  const float* proj = camera.projmatrix;
  const float inv_w = 1.0f / (transformed(proj, 3, point) + 1e-7f);
  const float ndc_x = transformed(proj, 0, point) * inv_w;
  const float ndc_y = transformed(proj, 1, point) * inv_w;
  return inv_w * (dL_dndc.x * (matrixRow(proj, 0) - ndc_x * matrixRow(proj, 3)) +
                  dL_dndc.y * (matrixRow(proj, 1) - ndc_y * matrixRow(proj, 3)));
}

// The covariance is the sum of s_k^2 axis_k axis_k^T over the rotation's three columns.
TINY_HOST_DEVICE void covarianceFromScaleRotationBackward(Vec3 s, Quat q, const float* dL_dcov,
                                                          Vec3& dL_ds, Quat& dL_dq) {
  const Vec3 axis_x = {1 - 2 * (q.y * q.y + q.z * q.z), 2 * (q.x * q.y + q.w * q.z),
                       2 * (q.x * q.z - q.w * q.y)};
  const Vec3 axis_y = {2 * (q.x * q.y - q.w * q.z), 1 - 2 * (q.x * q.x + q.z * q.z),
                       2 * (q.y * q.z + q.w * q.x)};
  const Vec3 axis_z = {2 * (q.x * q.z + q.w * q.y), 2 * (q.y * q.z - q.w * q.x),
                       1 - 2 * (q.x * q.x + q.y * q.y)};
  // Twice the gradient of the full matrix.
  const float twice[6] = {2 * dL_dcov[0], dL_dcov[1], dL_dcov[2],
                          2 * dL_dcov[3], dL_dcov[4], 2 * dL_dcov[5]};
  dL_ds = {s.x * bilinear(axis_x, twice, axis_x), s.y * bilinear(axis_y, twice, axis_y),
           s.z * bilinear(axis_z, twice, axis_z)};

  // The gradients of the three axes.
  const Vec3 a = s.x * s.x * symmetricTimes(twice, axis_x);
  const Vec3 b = s.y * s.y * symmetricTimes(twice, axis_y);
  const Vec3 c = s.z * s.z * symmetricTimes(twice, axis_z);
  // Only the rotation's antisymmetric part depends on w, and it is linear in x, y and z.
  const Vec3 skew = {b.z - c.y, c.x - a.z, a.y - b.x};
  const float symmetric[6] = {-2 * (b.y + c.z), a.y + b.x, a.z + c.x,
                              -2 * (a.x + c.z), b.z + c.y, -2 * (a.x + b.y)};
  const Vec3 xyz = {q.x, q.y, q.z};
  const Vec3 dL_dxyz = 2 * (q.w * skew + symmetricTimes(symmetric, xyz));
  dL_dq = {2 * dot(skew, xyz), dL_dxyz.x, dL_dxyz.y, dL_dxyz.z};
}

// The conic K is the inverse of the 2D covariance, so dK = -K d(cov) K.
TINY_HOST_DEVICE Cov2D inverseBackward(const ConicOpacity& k, Conic dL_dk) {
  return {-(k.xx * k.xx * dL_dk.xx + k.xx * k.xy * dL_dk.xy + k.xy * k.xy * dL_dk.yy),
          -(2 * k.xy * (k.xx * dL_dk.xx + k.yy * dL_dk.yy) +
            (k.xx * k.yy + k.xy * k.xy) * dL_dk.xy),
          -(k.xy * k.xy * dL_dk.xx + k.xy * k.yy * dL_dk.xy + k.yy * k.yy * dL_dk.yy)};
}

// Writes dL_dcov, and returns the gradient of `view`.
TINY_HOST_DEVICE Vec3 projectCovarianceBackward(const Camera& camera, Vec3 view, const float* cov,
                                                Cov2D dL_dcov2D, float* dL_dcov) {
  const float slope_x = clampMagnitude(view.x / view.z, 1.3f * camera.tan_fovx);
  const float slope_y = clampMagnitude(view.y / view.z, 1.3f * camera.tan_fovy);
  const Vec3 ahead = matrixRow(camera.viewmatrix, 2);
  const Vec3 du = camera.focal_x / view.z * (matrixRow(camera.viewmatrix, 0) - slope_x * ahead);
  const Vec3 dv = camera.focal_y / view.z * (matrixRow(camera.viewmatrix, 1) - slope_y * ahead);

  // The gradient of the full 3D covariance is du p^T + dv q^T, which is symmetric.
  const Vec3 p = dL_dcov2D.xx * du + dL_dcov2D.xy / 2 * dv;
  const Vec3 q = dL_dcov2D.xy / 2 * du + dL_dcov2D.yy * dv;
  dL_dcov[0] = du.x * p.x + dv.x * q.x;
  dL_dcov[1] = 2 * (du.x * p.y + dv.x * q.y);
  dL_dcov[2] = 2 * (du.x * p.z + dv.x * q.z);
  dL_dcov[3] = du.y * p.y + dv.y * q.y;
  dL_dcov[4] = 2 * (du.y * p.z + dv.y * q.z);
  dL_dcov[5] = du.z * p.z + dv.z * q.z;

  const Vec3 dL_ddu = 2 * symmetricTimes(cov, p);
  const Vec3 dL_ddv = 2 * symmetricTimes(cov, q);
  // A slope that stopped at its limit does not depend on the position.
  const bool free_x = fabsf(slope_x) < 1.3f * camera.tan_fovx;
  const bool free_y = fabsf(slope_y) < 1.3f * camera.tan_fovy;
  const float dL_dslope_x = free_x ? -camera.focal_x / view.z * dot(ahead, dL_ddu) : 0;
  const float dL_dslope_y = free_y ? -camera.focal_y / view.z * dot(ahead, dL_ddv) : 0;
  // The slopes, du and dv each have a factor 1 / z.
  const float dL_dlog_z =
      -(slope_x * dL_dslope_x + slope_y * dL_dslope_y + dot(du, dL_ddu) + dot(dv, dL_ddv));
  return 1 / view.z * Vec3{dL_dslope_x, dL_dslope_y, dL_dlog_z};
}

// A spherical harmonic at a unit vector: factor * polynomial, and the polynomial's gradient.
struct Harmonic {
  float factor, polynomial;
  Vec3 gradient;
};

// Writes dL_dsh for the coefficients in use, and returns the gradient of `direction`.
TINY_HOST_DEVICE Vec3 colorFromSHBackward(int degree, const Vec3* sh, Vec3 direction,
                                          Vec3 dL_dcolor, Vec3* dL_dsh) {
  const float inv_length = 1 / sqrtf(dot(direction, direction));
  const Vec3 unit = inv_length * direction;
  const float x = unit.x, y = unit.y, z = unit.z;
  const float xx = x * x, yy = y * y, zz = z * z;
  const Harmonic basis[16] = {
      {0.28209479f, 1, {0, 0, 0}},

      {-0.48860251f, y, {0, 1, 0}},
      {0.48860251f, z, {0, 0, 1}},
      {-0.48860251f, x, {1, 0, 0}},

      {1.09254843f, x * y, {y, x, 0}},
      {-1.09254843f, y * z, {0, z, y}},
      {0.31539157f, 3 * zz - 1, {0, 0, 6 * z}},
      {-1.09254843f, x * z, {z, 0, x}},
      {0.54627422f, xx - yy, {2 * x, -2 * y, 0}},

      {-0.59004359f, y * (3 * xx - yy), {6 * x * y, 3 * (xx - yy), 0}},
      {2.89061144f, x * y * z, {y * z, x * z, x * y}},
      {-0.45704580f, y * (5 * zz - 1), {0, 5 * zz - 1, 10 * y * z}},
      {0.37317633f, z * (5 * zz - 3), {0, 0, 15 * zz - 3}},
      {-0.45704580f, x * (5 * zz - 1), {5 * zz - 1, 0, 10 * x * z}},
      {1.44530572f, z * (xx - yy), {2 * x * z, -2 * y * z, xx - yy}},
      {-0.59004359f, x * (xx - 3 * yy), {3 * (xx - yy), -6 * x * y, 0}},
  };
  Vec3 dL_dunit = {0, 0, 0};
  for (int i = 0; i < (degree + 1) * (degree + 1); ++i) {
    dL_dsh[i] = basis[i].factor * basis[i].polynomial * dL_dcolor;
    dL_dunit = dL_dunit + basis[i].factor * dot(sh[i], dL_dcolor) * basis[i].gradient;
  }
  // Normalising discards any change along the direction itself.
  return inv_length * (dL_dunit - dot(unit, dL_dunit) * unit);
}

}  // namespace tiny
