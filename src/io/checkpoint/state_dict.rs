//! Finding the network's weights among everything else that a training script saved.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use super::object::{Budget, Id, Objects};
use super::pickle::{MAX_TEXT, bad};
use super::view::{MAX_RANK, View};
use super::{Set, shortened};
use crate::base::error::Result;

/// Keys under which scripts commonly keep the weights.
const USUAL_KEYS: [&str; 9] = [
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "net",
    "network",
    "params",
    "weights",
];
/// About the most memory that a tensor takes once it is a `View`, apart from its key.
const TENSOR_BYTES: usize = size_of::<View>() + 2 * size_of::<[usize; MAX_RANK]>();
/// The same for a set of them: a node of a `BTreeMap` has room for eleven.
const SET_BYTES: usize = 12 * size_of::<(String, View)>();

type Named = Vec<(String, Id)>;

/// Where something is in a dictionary or a list.
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl Step<'_> {
    fn after(&self, place: &str) -> String {
        shortened(&match self {
            Self::Key(key) if place.is_empty() => (*key).to_owned(),
            Self::Key(key) => format!("{place}/{key}"),
            Self::Index(index) => format!("{place}[{index}]"),
        })
    }
}

/// Every dictionary or module that holds tensors, with those nearest to the top first.
pub(super) fn find(objects: &Objects) -> Result<Vec<Set<Id>>> {
    let mut search = Search { objects, budget: Budget::new() };
    let mut queue = VecDeque::from([(objects.root, Rc::new(String::new()), Step::Key(""), false)]);
    let (mut seen, mut sets) = (HashSet::new(), Vec::new());
    while let Some((id, parent, step, usual)) = queue.pop_front() {
        if is_tensor(objects, id) || !seen.insert((id, usual)) {
            continue;
        }
        let entries = search.entries(id)?;
        // An optimiser's state has more tensors than the network.
        if field(&entries, "param_groups").is_some() {
            continue;
        }
        let mut tensors = search.module(id)?;
        search.collect("", &entries, &mut tensors)?;
        let items = objects.sequence(id).unwrap_or_default();
        if tensors.is_empty() && entries.is_empty() && items.is_empty() {
            continue;
        }
        let place = Rc::new(step.after(&parent));
        search.budget.spend(place.len() + items.len() * size_of::<(Id, Rc<String>, Step<'_>, bool)>())?;
        if !tensors.is_empty() {
            search.budget.spend(SET_BYTES + place.len())?;
            sets.push(Set { place: place.to_string(), usual, tensors });
        }
        for &(key, value) in entries.iter().filter(|(key, _)| !key.starts_with("optim")) {
            queue.push_back((value, place.clone(), Step::Key(key), usual || USUAL_KEYS.contains(&key)));
        }
        queue.extend(
            items.iter().enumerate().map(|(index, &item)| (item, place.clone(), Step::Index(index), usual)),
        );
    }
    Ok(sets)
}

struct Search<'a> {
    objects: &'a Objects,
    budget: Budget,
}

impl<'a> Search<'a> {
    /// A dictionary's entries whose keys are text.
    fn entries(&mut self, id: Id) -> Result<Vec<(&'a str, Id)>> {
        let entries = self.objects.entries(id, &mut self.budget)?.into_iter();
        Ok(entries.filter_map(|[key, value]| Some((self.objects.text(key)?, value))).collect())
    }

    fn collect(&mut self, prefix: &str, entries: &[(&str, Id)], tensors: &mut Named) -> Result<()> {
        for &(key, value) in entries.iter().filter(|(_, value)| is_tensor(self.objects, *value)) {
            self.budget.spend(TENSOR_BYTES + prefix.len() + key.len())?;
            tensors.push((format!("{prefix}{key}"), value));
        }
        Ok(())
    }

    /// What `state_dict()` would return, if `root` is a whole `nn.Module`.
    fn module(&mut self, root: Id) -> Result<Named> {
        let mut tensors = Vec::new();
        let mut pending = vec![(String::new(), root)];
        while let Some((prefix, module)) = pending.pop() {
            let Some(state) = self.objects.state(module) else { continue };
            let state = self.entries(state)?;
            let mut part = |name| field(&state, name).map_or(Ok(Vec::new()), |id| self.entries(id));
            let (parameters, mut buffers, children) =
                (part("_parameters")?, part("_buffers")?, part("_modules")?);
            if let Some(unsaved) = field(&state, "_non_persistent_buffers_set") {
                let unsaved = self.objects.items(unsaved);
                self.budget.spend(unsaved.len().saturating_mul(buffers.len() * size_of::<Id>()))?;
                buffers.retain(|&(key, _)| unsaved.iter().all(|&name| self.objects.text(name) != Some(key)));
            }
            self.collect(&prefix, &parameters, &mut tensors)?;
            self.collect(&prefix, &buffers, &mut tensors)?;
            for (name, child) in children {
                let prefix = format!("{prefix}{name}.");
                if prefix.len() > MAX_TEXT {
                    return Err(bad("its modules nest without end"));
                }
                self.budget.spend(size_of::<(String, Id)>() + prefix.len())?;
                pending.push((prefix, child));
            }
        }
        Ok(tensors)
    }
}

fn field(entries: &[(&str, Id)], name: &str) -> Option<Id> {
    entries.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
}

/// How the names of the functions that make tensors start.
const TENSOR_MAKERS: [&str; 4] = [
    "torch._utils._rebuild_",
    "torch._tensor._rebuild_",
    "torch.tensor._rebuild_",
    "torch.nn.parameter.Parameter",
];

/// Includes kinds that cannot be read, so that they are refused by name and not left out.
fn is_tensor(objects: &Objects, id: Id) -> bool {
    objects.call(id).is_some_and(|(name, _)| TENSOR_MAKERS.iter().any(|start| name.starts_with(start)))
}
