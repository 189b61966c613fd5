"""The roles that a rasterizer's variables play, and its stages. Standard library only."""

PER_GAUSSIAN = (
    "means",
    "scales",
    "rotations",
    "opacities",
    "colors",
    "dc",  # The first SH coefficient, where it is passed apart. Then "sh" holds only the others.
    "sh",
    "covariances",
    "transforms",  # 2DGS's 3x3 matrices, in place of scales and rotations.
)
CAMERA = ("view", "projection", "intrinsics", "position")
INPUTS = (*PER_GAUSSIAN, *CAMERA, "background", "pixel_offsets")

# Arguments that must be finite.
FINITE_NUMBERS = ("tan_fovx", "tan_fovy", "scale_modifier", "kernel_size", "mult")
BYTE_BUFFERS = ("geometry_buffer", "binning_buffer", "image_buffer")
GSPLAT_MAIN = (1, 6)  # The version of its main branch, which is the last whose rules are known.
GSPLAT_DIFFERENTIABLE = ("means", "quats", "scales", "opacities", "colors", "covars")
GSPLAT_INCOMING = ("v_render_colors", "v_render_alphas")
# The gradients of all the maps that its 2DGS returns, in their order.
GSPLAT_ALL_INCOMING = (
    *GSPLAT_INCOMING,
    "v_render_normals",
    "v_render_surface_normals",
    "v_render_distort",
    "v_render_median",
)

STAGES = ("preprocess", "scan", "keys", "sort", "ranges", "render")
# The stage that fills each buffer. Before it has run, the buffer holds what the memory held.
WRITTEN_BY = {
    "radii": "preprocess",
    "depths": "preprocess",
    "means2D": "preprocess",
    "conic_opacity": "preprocess",
    "surfel_transforms": "preprocess",
    "normal_and_opacity": "preprocess",
    "tiles_touched": "preprocess",
    "point_offsets": "scan",
    "point_list": "sort",
    "point_list_keys": "sort",
    "ranges": "ranges",
    "n_contrib": "render",
    "image": "render",
}
PER_GAUSSIAN_BUFFERS = (
    "radii",
    "depths",
    "means2D",
    "conic_opacity",
    "surfel_transforms",
    "normal_and_opacity",
    "tiles_touched",
    "point_offsets",
)
# gsplat's tensors between stages. They have a row for each Gaussian and camera or, when packed,
# for each such pair that is visible.
PROJECTED = {
    "means2d": "preprocess",
    "conics": "preprocess",
    "ray_transforms": "preprocess",
    "row_radii": "preprocess",
    "row_depths": "preprocess",
    "row_opacities": "preprocess",
    "gaussian_ids": "preprocess",
    "batch_ids": "preprocess",
    "row_colors": "ranges",
    "backgrounds": "ranges",
    "isect_ids": "sort",
    "flatten_ids": "sort",
    "tile_offsets": "ranges",
}


def field_name(role: str) -> str:
    """The `field` of a finding about `role`."""
    if role in (*CAMERA, "pixel_offsets"):
        return "camera"
    return {"dc": "sh", "transforms": "covariances"}.get(role, role)
