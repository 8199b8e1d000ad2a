//! Channels that belong together. Programs name a layer by a prefix, as in `diffuse.R`, or by the name of a part.

use super::read::{Channel, Image};

/// The names that an error lists.
const MOST_LISTED: usize = 12;

pub(in crate::io) struct Layer {
    /// Such as `ViewLayer.Combined`. The main layer often has none.
    pub name: String,
    /// Whether the name is in front of its channels' names.
    pub is_prefix: bool,
    /// By the last word of their names, in lower case.
    pub channels: Vec<(String, Channel)>,
}

impl Layer {
    /// In the file's order.
    pub fn all(image: &Image<'_>) -> Vec<Self> {
        let mut layers = Vec::<Self>::new();
        for channel in image.channels() {
            let full = image.name(channel);
            let part = image.meta.headers[channel.0].own_attributes.layer_name.as_ref();
            let part = part.map(ToString::to_string).unwrap_or_default();
            let (name, own) = full.rsplit_once('.').unwrap_or((&part, &full));
            let (is_prefix, own) = (own.len() < full.len(), (own.to_lowercase(), channel));
            let is_its = |layer: &&mut Self| {
                (&*layer.name, layer.is_prefix, layer.channels[0].1.0) == (name, is_prefix, channel.0)
            };
            match layers.iter_mut().rev().find(is_its) {
                Some(layer) => layer.channels.push(own),
                None => layers.push(Self { name: name.into(), is_prefix, channels: vec![own] }),
            }
        }
        layers
    }

    /// The channel that has one of these names, which are in lower case.
    pub fn channel(&self, names: &[&str]) -> Option<Channel> {
        self.channels.iter().find(|(own, _)| names.contains(&own.as_str())).map(|&(_, channel)| channel)
    }

    /// Whether one of these words stands between the dots of its name, in any letter case.
    pub fn is_called(&self, words: &[&str]) -> bool {
        self.name.split('.').any(|own| words.iter().any(|word| own.eq_ignore_ascii_case(word)))
    }
}

/// Names from a file, for an error.
pub(in crate::io) fn listed(names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<_> = names.take(MOST_LISTED + 1).map(|name| format!("{name:?}")).collect();
    if let Some(last) = names.get_mut(MOST_LISTED) {
        *last = "...".into();
    }
    names.join(", ")
}
