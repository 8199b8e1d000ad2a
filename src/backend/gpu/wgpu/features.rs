//! Which of wgpu's optional features the kernels use.

use wgpu::{CooperativeScalarType as Scalar, Features as Raw};

use super::quirks;
use crate::backend::gpu::target::Features;
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};

/// The most storage buffers that any kernel binds in f32.
pub(crate) const STORAGE_BUFFERS: u32 = 6;

/// Those that need no more than a device's features and limits to tell.
pub(super) fn plain(raw: Raw, limits: &wgpu::Limits) -> Features {
    Features {
        // One more buffer takes the report of an overflow.
        half: raw.contains(Raw::SHADER_F16) && limits.max_storage_buffers_per_shader_stage > STORAGE_BUFFERS,
        subgroups: raw.contains(Raw::SUBGROUP),
        ..Features::NONE
    }
}

/// For a device that anywarp opens itself.
pub(super) fn offered(adapter: &wgpu::Adapter, info: &DeviceInfo) -> Features {
    let (raw, features) = (adapter.features(), plain(adapter.features(), &adapter.limits()));
    let lanes = quirks::subgroup_lanes(info, &adapter.get_info());
    let has_matrices = raw.contains(Raw::EXPERIMENTAL_COOPERATIVE_MATRIX | Raw::SUBGROUP) && lanes <= 64;
    let computes = |side: u32, operands: Scalar| {
        let is_listed = adapter.cooperative_matrix_properties().iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                && (shape.ab_type, shape.cr_type) == (operands, Scalar::F32)
        });
        has_matrices && (is_listed || quirks::computes_any_matrix(info))
    };
    Features {
        single_matrices: computes(8, Scalar::F32) && !quirks::lacks_matrices(info),
        half_matrices: features.half && computes(16, Scalar::F16),
        wide_subgroups: lanes > 32,
        mapped_storage: raw.contains(Raw::MAPPABLE_PRIMARY_BUFFERS)
            && matches!(info.kind, DeviceKind::Integrated | DeviceKind::Software)
            && matches!(info.backend, Backend::Vulkan | Backend::Metal),
        ..features
    }
}

/// What to ask wgpu for.
pub(super) fn required(features: Features) -> Raw {
    let each = [
        (features.half, Raw::SHADER_F16),
        (features.subgroups, Raw::SUBGROUP),
        (features.single_matrices || features.half_matrices, Raw::EXPERIMENTAL_COOPERATIVE_MATRIX),
        (features.mapped_storage, Raw::MAPPABLE_PRIMARY_BUFFERS),
    ];
    each.into_iter().filter(|(is_used, _)| *is_used).fold(Raw::empty(), |all, (_, raw)| all | raw)
}
