//! NVIDIA's rules for which compiled code runs on which card.

use std::fmt;

/// Jetson's and Drive's. Machine code does not carry over to or from these.
const EMBEDDED: [u32; 7] = [32, 53, 62, 72, 87, 101, 110];

/// One form of a module's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Image {
    pub form: Form,
    /// As in `sm_86`.
    pub architecture: u32,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    MachineCode,
    /// With its major and minor version. The driver compiles it.
    Ptx(u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Ordinary,
    /// As `sm_100f`: it uses what only this major version has.
    Family,
    /// As `sm_90a`: it uses what only this architecture has.
    Exact,
}

impl Image {
    pub fn fits(self, card: u32) -> bool {
        let is_in_family = self.architecture / 10 == card / 10 && self.architecture <= card;
        match (self.reach, self.form) {
            _ if self.architecture == card => true,
            (Reach::Exact, _) => false,
            (Reach::Ordinary, Form::Ptx(..)) => self.architecture < card,
            _ => is_in_family && !EMBEDDED.contains(&card) && !EMBEDDED.contains(&self.architecture),
        }
    }

    /// The oldest driver that can compile it, as [`CudaCard::driver`](crate::backend::gpu::CudaCard::driver) counts.
    /// It is 0 for machine code.
    pub fn driver(self) -> u32 {
        let (major, minor) = match self.form {
            Form::MachineCode => (0, 0),
            Form::Ptx(..=5, _) => (8, 0),
            Form::Ptx(6, minor @ ..=2) => (9, minor),
            Form::Ptx(6, minor) => (10, minor - 3),
            Form::Ptx(8, minor @ 6..) => (12, minor + 1),
            Form::Ptx(major, minor) => (major + 4, minor),
        };
        1000 * major + 10 * minor
    }
}

impl fmt::Display for Image {
    /// As nvcc names it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.form == Form::MachineCode { "sm" } else { "compute" };
        let suffix = match self.reach {
            Reach::Ordinary => "",
            Reach::Family => "f",
            Reach::Exact => "a",
        };
        write!(f, "{prefix}_{}{suffix}", self.architecture)
    }
}

/// The CUDA version that brought a card's generation.
pub(super) fn first_driver(card: u32) -> u32 {
    match card {
        100.. => 12_080,
        89.. => 11_080,
        86.. => 11_010,
        80.. => 11_000,
        _ => 0,
    }
}

/// A card's architecture, from `sm_86`, `86` or `8.6`.
pub fn parse_architecture(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let prefix = ["sm", "compute"].iter().find_map(|prefix| text.strip_prefix(prefix));
    let number = prefix.map_or(text.as_str(), |rest| rest.trim_start_matches(['_', '-', ' ']));
    let digits = match number.trim_end_matches(['a', 'f']).split_once('.') {
        Some((major, minor)) if minor.len() == 1 => [major, minor].concat(),
        _ => number.trim_end_matches(['a', 'f']).to_owned(),
    };
    // 10 and 12 are far likelier to mean 10.0 and 12.0 than the cards of 2008, so they are not guessed at.
    digits.parse().ok().filter(|architecture| (20..1000).contains(architecture))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_are_read_as_people_write_them() {
        for text in ["sm_86", "SM86", " 8.6 ", "86", "compute_86", "sm_8.6"] {
            assert_eq!(parse_architecture(text), Some(86), "{text}");
        }
        assert_eq!(["12.0", "sm_90a"].map(parse_architecture), [Some(120), Some(90)]);
        for text in ["", "8", "12", "8.60", "3060", "ampere", "8,6", "-86"] {
            assert_eq!(parse_architecture(text), None, "{text}");
        }
    }
}
