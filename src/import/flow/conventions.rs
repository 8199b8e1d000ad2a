//! How the code that wrote a checkpoint runs its network. Libraries share keys and shapes, and differ in the rest.

/// FlowNet2 and PWC-Net were trained to give flow divided by this.
pub(super) const FLOW_UNIT: f32 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Library {
    /// The code that the network was published with, or the project whose keys the file has.
    Original,
    /// ptlflow from version 0.3 on.
    Ptlflow,
    /// ptlflow before that, which trained on OpenCV's BGR frames and took no mean off.
    EarlyPtlflow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Conventions {
    pub library: Library,
    /// What the network's flow is multiplied by.
    pub flow_unit: f32,
    /// The updates, if the file decides them. There may be too many.
    pub iterations: Option<usize>,
    /// NeuFlow's updates at its coarse level.
    pub coarse_iterations: usize,
    /// Whether the file asks for the other order of red and blue than its library's.
    pub swaps_channels: bool,
}

impl Conventions {
    pub const ORIGINAL: Self = Self {
        library: Library::Original,
        flow_unit: FLOW_UNIT,
        iterations: None,
        coarse_iterations: 1,
        swaps_channels: false,
    };
}
