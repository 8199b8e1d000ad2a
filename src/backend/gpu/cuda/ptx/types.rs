//! Where a type's scalars lie, in a list of them and in memory.

use naga::{ArraySize, CooperativeRole, CooperativeSize, ScalarKind, TypeInner};

use super::code::{Kind, Scalar};
use super::{Translator, refuse, refuse_variant};
use crate::base::error::Result;

/// Scalars that one instruction can load or store.
pub(super) struct Run {
    pub kind: Kind,
    pub lanes: usize,
    /// In bytes.
    pub offset: u32,
}

/// A member of a struct, or an element of anything else.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// The scalars before it, and its own.
    pub first: usize,
    pub scalars: usize,
    /// In bytes.
    pub offset: u32,
}

/// The equal parts of a vector, a matrix or an array.
pub(super) struct Elements {
    /// `None` for a storage buffer.
    pub count: Option<u32>,
    pub scalars: usize,
    /// In bytes.
    pub stride: u32,
}

pub(super) fn kind(scalar: naga::Scalar) -> Result<Kind> {
    match (scalar.kind, scalar.width) {
        (ScalarKind::Bool, _) => Ok(Kind::Bool),
        (ScalarKind::Sint, 4) => Ok(Kind::Signed),
        (ScalarKind::Uint, 4) => Ok(Kind::Unsigned),
        (ScalarKind::Float, 4) => Ok(Kind::Float),
        (ScalarKind::Float, 2) => Ok(Kind::Half),
        (_, width) => Err(refuse(format_args!("numbers of {} bits", 8 * u32::from(width)))),
    }
}

impl Translator<'_> {
    pub fn zero(&self, ty: &TypeInner) -> Result<Vec<Scalar>> {
        Ok(self.runs(ty, 0)?.iter().flat_map(|run| vec![Scalar::known(run.kind, 0); run.lanes]).collect())
    }

    /// All of a value that starts at `offset`. WGSL aligns each run as its instruction needs.
    pub fn runs(&self, ty: &TypeInner, offset: u32) -> Result<Vec<Run>> {
        let of = |handle| &self.module.types[handle].inner;
        let parts: Vec<(TypeInner, u32)> = match *ty {
            TypeInner::Scalar(scalar) => return Ok(vec![Run { kind: kind(scalar)?, lanes: 1, offset }]),
            TypeInner::Vector { size: naga::VectorSize::Tri, scalar } => {
                vec![
                    (TypeInner::Vector { size: naga::VectorSize::Bi, scalar }, 0),
                    (TypeInner::Scalar(scalar), 8),
                ]
            }
            TypeInner::Vector { size, scalar } => {
                return Ok(vec![Run { kind: kind(scalar)?, lanes: size as usize, offset }]);
            }
            TypeInner::CooperativeMatrix { columns, rows, scalar, role } => {
                let (lanes, kind) = fragment([columns, rows], scalar, role)?;
                return Ok(vec![Run { kind, lanes, offset }]);
            }
            TypeInner::Matrix { columns, rows, scalar } => {
                let column = |index| (TypeInner::Vector { size: rows, scalar }, index * column_stride(rows));
                (0..columns as u32).map(column).collect()
            }
            TypeInner::Array { base, size: ArraySize::Constant(count), stride } => {
                (0..count.get()).map(|index| (of(base).clone(), index * stride)).collect()
            }
            TypeInner::Struct { ref members, .. } => {
                members.iter().map(|member| (of(member.ty).clone(), member.offset)).collect()
            }
            _ => return Err(refuse_variant("type", ty)),
        };
        parts.iter().try_fold(Vec::new(), |mut runs, (ty, within)| {
            runs.extend(self.runs(ty, offset + within)?);
            Ok(runs)
        })
    }

    pub fn elements(&self, ty: &TypeInner) -> Result<Elements> {
        let (count, scalars, stride) = match *ty {
            TypeInner::Vector { size, scalar } => (Some(size.into()), 1, scalar.width.into()),
            TypeInner::Matrix { columns, rows, .. } => {
                (Some(columns.into()), rows as usize, column_stride(rows))
            }
            TypeInner::Array { base, size: ArraySize::Constant(count), stride } => {
                (Some(count.get()), self.scalars(base)?, stride)
            }
            TypeInner::Array { base, size: ArraySize::Dynamic, stride } => {
                (None, self.scalars(base)?, stride)
            }
            _ => return Err(refuse_variant("type", ty)),
        };
        Ok(Elements { count, scalars, stride })
    }

    pub fn member(&self, members: &[naga::StructMember], index: usize) -> Result<Part> {
        let first = members[..index].iter().map(|member| self.scalars(member.ty)).sum::<Result<_>>()?;
        Ok(Part { first, scalars: self.scalars(members[index].ty)?, offset: members[index].offset })
    }

    fn scalars(&self, ty: naga::Handle<naga::Type>) -> Result<usize> {
        Ok(self.runs(&self.module.types[ty].inner, 0)?.iter().map(|run| run.lanes).sum())
    }
}

/// The registers of a cooperative matrix, and their kind.
fn fragment(
    size: [CooperativeSize; 2],
    scalar: naga::Scalar,
    role: CooperativeRole,
) -> Result<(usize, Kind)> {
    match (size == [CooperativeSize::Sixteen; 2], scalar.width, role) {
        (true, 2, CooperativeRole::A | CooperativeRole::B) => Ok((4, Kind::Unsigned)),
        (true, 4, CooperativeRole::C) => Ok((8, Kind::Float)),
        _ => Err(refuse("a cooperative matrix other than 16x16 with f16 operands and f32 sums")),
    }
}

fn column_stride(rows: naga::VectorSize) -> u32 {
    4 * u32::from(rows).next_power_of_two()
}
