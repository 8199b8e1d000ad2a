//! What is stored beside the weights: PyTorch Lightning's version and the arguments that made the network, or OpenMMLab's
//! configuration.

use std::collections::BTreeMap;
use std::fmt;

use super::object::{Budget, Id, Object, Objects};
use super::shortened;
use crate::base::error::Result;

/// Keys under which the arguments lie one level deeper: an `argparse.Namespace`, and `LightningCLI`'s.
const GROUPS: [&str; 2] = ["args", "init_args"];

/// A stored argument.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Note {
    Number(f64),
    Text(String),
    /// `None`, a list, or any other object.
    Other,
}

/// They are empty for other files.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    /// Lightning's major and minor version.
    pub lightning: Option<[u32; 2]>,
    arguments: BTreeMap<String, Note>,
    /// OpenMMLab's, as Python source.
    pub config: String,
}

impl Notes {
    pub(super) fn of(objects: &Objects) -> Result<Self> {
        let mut budget = Budget::new();
        // A dictionary's entries, or an object's attributes.
        let mut fields = |id: Id| -> Result<Vec<(&str, Id)>> {
            let mut entries = objects.entries(id, &mut budget)?;
            entries.extend(
                objects.state(id).map_or(Ok(Vec::new()), |state| objects.entries(state, &mut budget))?,
            );
            Ok(entries.into_iter().filter_map(|[key, value]| Some((objects.text(key)?, value))).collect())
        };
        let find = |fields: &[(&str, Id)], name: &str| {
            fields.iter().find(|(key, _)| *key == name).map(|field| field.1)
        };
        let top = fields(objects.root)?;
        let mut arguments = find(&top, "hyper_parameters").map_or(Ok(Vec::new()), &mut fields)?;
        for group in GROUPS {
            arguments.extend(find(&arguments, group).map_or(Ok(Vec::new()), &mut fields)?);
        }
        let meta = find(&top, "meta").map_or(Ok(Vec::new()), &mut fields)?;
        let note = |id: Id| match &objects.all[id] {
            Object::Int(value) => Note::Number(*value as f64),
            Object::Float(value) => Note::Number(*value),
            Object::Text(text) => Note::Text(shortened(text)),
            _ => Note::Other,
        };
        let version = |text: &str| {
            let mut numbers = text.split('.').map(|number| number.parse().ok());
            Some([numbers.next()??, numbers.next()??])
        };
        Ok(Self {
            lightning: find(&top, "pytorch-lightning_version").and_then(|id| version(objects.text(id)?)),
            arguments: arguments.into_iter().map(|(key, id)| (shortened(key), note(id))).collect(),
            config: match find(&meta, "config").map(|id| &objects.all[id]) {
                Some(Object::Text(text) | Object::Config(text)) => text.to_string(),
                _ => String::new(),
            },
        })
    }

    pub fn get(&self, name: &str) -> Option<&Note> {
        self.arguments.get(name)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Other => f.write_str("no number"),
        }
    }
}
