//! What a warp does together: subgroup sums, and cooperative matrices on tensor cores.
//!
//! A matrix of 16x16 is four blocks of 8x8, in which a thread holds two neighbours of row `lane / 4`. Operands have their blocks
//! column by column, each as one register of two halves, and sums have them in the same order, as pairs of floats.

use naga::BinaryOperator::{Add, Divide, Modulo, Multiply};
use naga::{CooperativeData, CooperativeRole};

use super::code::{Address, Code, Kind, Line, Scalar, Space};
use super::memory::Pointer;
use super::{Translator, refuse};
use crate::base::error::Result;

pub(super) const LANES: u32 = 32;
/// The first architecture with `mma.sync` and `ldmatrix`, and the first that multiplies a depth of 16 at once.
pub(crate) const MATRIX_CARDS: [u32; 2] = [75, 80];

impl Code {
    /// Every thread of the warp gets it.
    pub fn warp_sum(&mut self, own: Scalar) -> Scalar {
        [16, 8, 4, 2, 1].into_iter().fold(own, |sum, distance| {
            let [distance, last, all] = [distance, LANES - 1, u32::MAX].map(Scalar::unsigned);
            let other = self.compute("shfl.sync.bfly.b32", own.kind, &[sum, distance, last, all]);
            self.binary(Add, sum, other)
        })
    }

    fn warp(
        &mut self,
        opcode: String,
        kind: Kind,
        operands: Vec<Vec<Scalar>>,
        address: Option<Address>,
    ) -> Vec<Scalar> {
        let results: Vec<_> = (0..4).map(|_| self.register(kind)).collect();
        self.push(Line::Warp { opcode, results: results.clone(), operands, address });
        results
    }
}

impl Translator<'_> {
    /// `thread / divisor % count * factor`
    pub fn digit(&mut self, divisor: u32, count: u32, factor: u32) -> Scalar {
        let thread = self.code.special("%tid.x", self.threads - 1);
        let steps = [(Divide, divisor), (Modulo, count), (Multiply, factor)];
        steps.into_iter().fold(thread, |value, (op, by)| self.code.binary(op, value, Scalar::unsigned(by)))
    }

    /// Where a matrix starts, and the elements from one row to the next.
    fn rows(&mut self, data: &CooperativeData) -> Result<(Address, u32)> {
        if self.architecture < MATRIX_CARDS[0] {
            return Err(refuse(format_args!("cooperative matrices on sm_{}", self.architecture)));
        }
        self.has_matrices = true;
        match (self.pointer(data.pointer)?, self.data(data.stride)?[0].bits()) {
            (Pointer::Memory(start), Some(stride)) if start.space == Space::Shared && data.row_major => {
                Ok((start, stride))
            }
            _ => {
                Err(refuse("a cooperative matrix that is not in rows of workgroup memory, a constant apart"))
            }
        }
    }

    /// Each thread names one row of one block. The right operand's neighbours are those of a column, so it is transposed.
    pub fn load_matrix(&mut self, role: CooperativeRole, data: &CooperativeData) -> Result<Vec<Scalar>> {
        let (start, stride) = self.rows(data)?;
        let turn = match role {
            CooperativeRole::A => "",
            CooperativeRole::B => ".trans",
            CooperativeRole::C => return Err(refuse("loading a cooperative matrix of sums")),
        };
        let (row, column) = (self.digit(1, 16, stride), self.digit(16, 2, 8));
        let index = self.code.binary(Add, row, column);
        let address = self.code.element(start, index, 2);
        let opcode = format!("ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16");
        Ok(self.code.warp(opcode, Kind::Unsigned, Vec::new(), Some(address)))
    }

    pub fn store_matrix(&mut self, sums: &[Scalar], data: &CooperativeData) -> Result<()> {
        let (start, stride) = self.rows(data)?;
        if sums[0].kind != Kind::Float {
            return Err(refuse("storing a cooperative matrix of operands"));
        }
        let (row, column) = (self.digit(4, 8, stride), self.digit(1, 4, 2));
        let index = self.code.binary(Add, row, column);
        let own = self.code.element(start, index, 4);
        for (block, pair) in (0..).zip(sums.chunks(2)) {
            let offset = own.offset + 4 * 8 * (block % 2 * stride + block / 2);
            self.code.store(Scalar::TRUE, Address { offset, ..own }, pair);
        }
        Ok(())
    }

    /// One instruction gives 8 columns.
    pub fn multiply_matrices(&mut self, left: &[Scalar], right: &[Scalar], sums: &[Scalar]) -> Vec<Scalar> {
        let blocks = if self.architecture >= MATRIX_CARDS[1] { 2 } else { 1 };
        let opcode = format!("mma.sync.aligned.m16n8k{}.row.col.f32.f16.f16.f32", 8 * blocks);
        let columns = |(right, sums): (&[Scalar], &[Scalar])| {
            left.chunks(2 * blocks).zip(right.chunks(blocks)).fold(sums.to_vec(), |sums, (left, right)| {
                self.code.warp(opcode.clone(), Kind::Float, vec![left.to_vec(), right.to_vec(), sums], None)
            })
        };
        right.chunks(2).zip(sums.chunks(4)).flat_map(columns).collect()
    }
}
