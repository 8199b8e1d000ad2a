//! The parts into which a GPU's convolution may be rewritten.

use super::conv::{Conv, Gemm};
use super::winograd::Winograd;

/// Those that end a convolution take its sums and then its inputs from the bias on, and apply all that was fused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConvPass {
    /// `(input)`: its tiles at every point, with planes by point, remainder and channel.
    Points(Winograd),
    /// `(points, weight, zeros)`: a GEMM at each point, with planes by point and result.
    Products(Winograd),
    /// From the products to the output.
    Tiles(Winograd),
    /// Adds up the outputs of so many slices of the channels.
    Sum(Gemm, usize),
}

impl ConvPass {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Points(_) => "winograd_points",
            Self::Products(_) => "winograd_products",
            Self::Tiles(_) => "winograd_tiles",
            Self::Sum(..) => "sum_slices",
        }
    }

    pub(crate) fn output_shape(&self) -> [usize; 4] {
        let at_points = |form: &Winograd, planes: usize| {
            let [rows, columns] = form.tiles();
            [form.gemm.batch, form.points() * planes, rows, columns]
        };
        match self {
            Self::Points(form) => at_points(form, form.depth()),
            Self::Products(form) => at_points(form, form.gemm.results()),
            Self::Tiles(Winograd { gemm, .. }) | Self::Sum(gemm, _) => {
                [gemm.batch, gemm.group_outputs, gemm.y.out, gemm.x.out]
            }
        }
    }

    pub(super) fn flops_per_output(&self) -> f64 {
        match self {
            Self::Points(_) | Self::Tiles(_) => 12.0,
            Self::Products(form) => 2.0 * form.depth() as f64,
            Self::Sum(_, slices) => *slices as f64,
        }
    }

    /// [`ConvPass::Products`] as a 1x1 convolution with a group for each point.
    pub(crate) fn products(form: Winograd) -> Gemm {
        let (input, output) = (Self::Points(form).output_shape(), Self::Products(form).output_shape());
        Conv { groups: form.points(), ..Conv::PLAIN }.geometry(
            &input,
            &[output[1], form.depth(), 1, 1],
            &output,
        )
    }
}
