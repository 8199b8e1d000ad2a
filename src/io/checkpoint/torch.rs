//! How PyTorch spells tensors and storages in a pickle.

use super::extent::Extent;
use super::object::{Id, Object, Objects};
use super::pickle::bad;
use super::unsupported;
use super::view::{MAX_RANK, View};
use super::{Contents, Notes, Set, state_dict};
use crate::base::dtype::Dtype;
use crate::base::error::Result;

/// A parameter of a tensor subclass has two. The limit ends cycles.
const MAX_WRAPPERS: usize = 4;

/// A reference to elements that the container holds under `key`.
pub(super) struct Storage<'a> {
    pub key: &'a str,
    class: &'a str,
    count: usize,
    /// Before version 0.4, a storage could be a window on another, starting at this element.
    start: usize,
}

impl<'a> Storage<'a> {
    /// Reads `("storage", class, key, device, count)`, to which the legacy format adds a window.
    pub fn of(objects: &'a Objects, id: Id) -> Option<Self> {
        let Object::Persistent(fields) = objects.all[id] else { return None };
        let &[tag, class, key, _device, count, ref window @ ..] = objects.sequence(fields)? else {
            return None;
        };
        objects.text(tag).filter(|&tag| tag == "storage")?;
        let start = match window.first().and_then(|&window| objects.sequence(window)) {
            Some(window) => objects.size(*window.get(1)?)?,
            None => 0,
        };
        let class = objects.global(class)?.rsplit('.').next()?;
        Some(Self { key: objects.text(key)?, class, count: objects.size(count)?, start })
    }

    fn dtype(&self) -> Result<Dtype> {
        Ok(match self.class {
            "FloatStorage" => Dtype::F32,
            "HalfStorage" => Dtype::F16,
            "BFloat16Storage" => Dtype::Bf16,
            "DoubleStorage" => Dtype::F64,
            "LongStorage" => Dtype::I64,
            "IntStorage" => Dtype::I32,
            "ShortStorage" => Dtype::I16,
            "CharStorage" => Dtype::I8,
            "ByteStorage" | "BoolStorage" | "UntypedStorage" => Dtype::U8,
            other => return Err(unsupported(other)),
        })
    }

    pub fn count(&self) -> u64 {
        self.count as u64
    }

    /// Known also for types that cannot be read, so that they can be stepped over.
    pub fn bytes(&self) -> Result<u64> {
        let element = match self.class {
            "ComplexDoubleStorage" => 16,
            "ComplexFloatStorage" => 8,
            "QInt32Storage" => 4,
            "QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage" => 1,
            _ => self.dtype()?.bytes(),
        };
        Ok(self.count().saturating_mul(element))
    }
}

/// `locate` says where the storage with a key lies in the file.
pub(super) fn tensors(objects: &Objects, locate: impl Fn(&str) -> Option<Extent>) -> Result<Contents> {
    let resolve = |Set { place, usual, tensors }: Set<Id>| {
        let tensors = tensors.into_iter().map(|(key, id)| (key, view(objects, id, &locate))).collect();
        Set { place, usual, tensors }
    };
    Ok(Contents {
        sets: state_dict::find(objects)?.into_iter().map(resolve).collect(),
        notes: Notes::of(objects)?,
    })
}

fn view(objects: &Objects, id: Id, locate: impl Fn(&str) -> Option<Extent>) -> Result<View> {
    let invalid = || bad("the tensor's description is invalid");
    let (function, arguments) = unwrapped(objects, id).ok_or_else(invalid)?;
    if !matches!(function, "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3") {
        return Err(unsupported(function.trim_start_matches("_rebuild_")));
    }
    let &[storage, offset, shape, strides] = arguments.first_chunk().ok_or_else(invalid)?;
    let storage = Storage::of(objects, storage).ok_or_else(invalid)?;
    let dtype = if function == "_rebuild_tensor_v3" {
        match arguments.get(6).and_then(|&dtype| objects.global(dtype)).ok_or_else(invalid)? {
            "torch.uint16" => Dtype::U16,
            "torch.uint32" => Dtype::U32,
            "torch.uint64" => Dtype::U64,
            other => return Err(unsupported(other)),
        }
    } else {
        storage.dtype()?
    };
    let extent = locate(storage.key).ok_or_else(|| bad("the tensor's storage is not in the file"))?;
    if extent.length != storage.bytes()? {
        return Err(bad("the tensor's storage has the wrong length"));
    }
    let sizes = |id| {
        let items = objects.sequence(id).filter(|items| items.len() <= MAX_RANK);
        items.and_then(|items| items.iter().map(|&item| objects.size(item)).collect()).ok_or_else(invalid)
    };
    let offset = objects.size(offset).ok_or_else(invalid)?.saturating_add(storage.start);
    View::new(extent, dtype, offset, sizes(shape)?, sizes(strides)?)
}

/// The function that makes the plain tensor inside a parameter or a subclass, and its arguments.
fn unwrapped(objects: &Objects, id: Id) -> Option<(&str, &[Id])> {
    let (mut name, mut arguments) = objects.call(id)?;
    for _ in 0..=MAX_WRAPPERS {
        (name, arguments) = match name.rsplit('.').next()? {
            "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter" => {
                objects.call(*arguments.first()?)?
            }
            "_rebuild_from_type" | "_rebuild_from_type_v2" => {
                (objects.global(*arguments.first()?)?, objects.sequence(*arguments.get(2)?)?)
            }
            function => return Some((function, arguments)),
        };
    }
    None
}
