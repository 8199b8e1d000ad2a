//! Passes that make one node of several, which saves their trips through memory. Exporters spell the same layer in many ways,
//! so these work on the graph, and serve all importers.

mod activation;
mod attention;
mod convolution;
mod copies;
mod deformable;
mod linear;
mod matcher;
mod rows;
#[cfg(all(test, feature = "onnx"))]
mod tests;
pub(crate) mod walks;

use super::Graph;

impl Graph {
    pub(super) fn fuse(&mut self) {
        // The flow networks that need no `onnx` feature have none of these.
        if cfg!(feature = "onnx") {
            for rule in [activation::find, rows::find, copies::merge, attention::find, attention::transposed]
            {
                self.rewrite(rule);
            }
        }
        self.fuse_pointwise();
        if cfg!(feature = "onnx") {
            self.rewrite(linear::find);
        }
    }

    /// What a change of layout has made possible.
    pub(super) fn fuse_again(&mut self) {
        for rule in [copies::merge, rows::find, linear::find, deformable::find] {
            self.rewrite(rule);
        }
    }
}
