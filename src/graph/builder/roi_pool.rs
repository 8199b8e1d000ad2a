//! Deformable RoI pooling: where its [bins](crate::op::bins) lie, and which channels they read.

use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::tensor::nchw;
use crate::base::values::Number;
use crate::op::Op;
use crate::op::bins::{Bins, Pass};
use crate::op::function::Function::*;
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool, part};
use crate::op::tensor_ops::Reduction;

/// Either kind.
#[derive(Clone, Copy)]
pub(super) struct Pooling {
    op: DeformRoiPool,
    /// Only the position-sensitive kind has one.
    group_size: Option<usize>,
}

impl From<DeformRoiPool> for Pooling {
    fn from(op: DeformRoiPool) -> Self {
        Self { op, group_size: None }
    }
}

impl From<DeformPsroiPool> for Pooling {
    fn from(
        DeformPsroiPool { output_size, spatial_scale, group_size, samples, gamma }: DeformPsroiPool,
    ) -> Self {
        let op = DeformRoiPool { output_size, spatial_scale, sampling_ratio: samples, gamma };
        Self { op, group_size: Some(group_size) }
    }
}

impl Pooling {
    fn node(self, pass: Pass) -> Op {
        Op::Bins(Bins { ratio: self.op.sampling_ratio, drops_outside: self.group_size.is_some(), pass })
    }

    fn bins(self) -> usize {
        self.op.output_size[0] * self.op.output_size[1]
    }

    /// Which of an offset's parts a bin takes.
    fn part(self, bin: usize, offset: &Term) -> usize {
        let ([down, across], [_, _, rows, columns]) = (self.op.output_size, nchw(&offset.shape));
        match self.group_size {
            Some(_) => part(bin / across, down, rows) * columns + part(bin % across, across, columns),
            None => bin,
        }
    }
}

struct Placed {
    /// The input as images, classes, channels, regions and pixels.
    sides: [usize; 5],
    maps: Term,
    /// The node's table as fields, boxes, classes and bins.
    table: Term,
    /// The boxes' widths and heights, `[2, R, 1, 1]`.
    extents: Term,
}

fn numbers(shape: &[usize], number: impl Fn(usize) -> usize) -> Result<Term> {
    Term::computed(shape, Dtype::F32, &|index| Number::Real(number(index) as f64))
}

impl Placed {
    fn bins(&self) -> Result<Term> {
        let [fields, boxes, classes, bins] = nchw(&self.table.shape);
        self.table.reshaped([1, fields, boxes * classes, bins])
    }
}

impl Builder {
    /// The boxes' starts and extents on the input, `[2, R, 1, 1]` with x first.
    fn spans(&mut self, pooling: Pooling, boxes: &Term) -> Result<[Term; 2]> {
        let mut edge = |first: usize, beyond: f32| {
            let mut edge = self.walk(boxes, first, &[(2, 1), (boxes.shape[0], 5), (1, 0), (1, 0)])?;
            if pooling.group_size.is_some() {
                // To whole pixels, with ties away from zero.
                let size = self.chain(&edge, &[Abs, Affine(1.0, 0.5), Floor])?;
                let sign = self.map(Sign, &[&edge])?;
                edge = self.map(MultiplyAdd, &[&size, &sign, &Term::scalar(beyond.into())])?;
            }
            let scaled = self.scale(&edge, pooling.op.spatial_scale)?;
            self.map(Subtract, &[&scaled, &Term::scalar(0.5)])
        };
        let (start, end) = (edge(1, 0.0)?, edge(3, 1.0)?);
        let extent = self.map(Subtract, &[&end, &start])?;
        let least = pooling.group_size.map(|_| self.map(Max, &[&extent, &Term::scalar(0.1)])).transpose()?;
        Ok([start, least.unwrap_or(extent)])
    }

    fn place(&mut self, pooling: Pooling, inputs: &[&Term]) -> Result<Placed> {
        let (op, bins, [down, across]) = (pooling.op, pooling.bins(), pooling.op.output_size);
        let ([n, channels, height, width], boxes) = (nchw(&inputs[0].shape), inputs[1].shape[0]);
        let (classes, side) =
            (inputs.get(2).map_or(1, |offset| offset.shape[1] / 2), pooling.group_size.unwrap_or(1));
        let (regions, depth) = (side * side, channels / classes / (side * side));
        let sides = [n, classes, depth, regions, height * width];
        let maps = self.transpose(&inputs[0].reshaped(sides)?, &[0, 1, 3, 4, 2])?;

        let [corner, extents] = self.spans(pooling, inputs[1])?;
        let length = self.map(Divide, &[&extents, &numbers(&[2, 1, 1, 1], |axis| [across, down][axis])?])?;
        let counts = match op.sampling_ratio {
            0 => self.chain(&length, &[Affine(-1.0, 0.0), Floor, Affine(-1.0, 0.0), Leaky(0.0)])?,
            ratio => Term::scalar(ratio as f64),
        };
        let steps =
            self.map(Max, &[&counts, &Term::scalar(1.0)]).and_then(|n| self.map(Divide, &[&length, &n]))?;
        let places =
            numbers(&[2, 1, 1, bins], |at| if at < bins { at % across } else { (at - bins) / across })?;
        let along = self.map(Multiply, &[&places, &length])?;
        let mut starts = self.map(Add, &[&corner, &along])?;
        if let Some(offset) = inputs.get(2) {
            let parts = offset.reshaped([boxes, classes, 2, offset.shape[2] * offset.shape[3]])?;
            let sources = (0..bins).map(|bin| Some(pooling.part(bin, offset))).collect();
            let each = self.pick(&parts, vec![(3, sources)], &Term::scalar(0.0))?;
            let (each, reach) = (self.transpose(&each, &[2, 0, 1, 3])?, self.scale(&extents, op.gamma)?);
            starts =
                self.map(Multiply, &[&each, &reach]).and_then(|moved| self.map(Add, &[&starts, &moved]))?;
        }

        let images = self.walk(inputs[1], 0, &[(1, 0), (boxes, 5), (1, 0), (1, 0)])?;
        let (images, region) = (self.map(Floor, &[&images])?, |bin: usize| {
            bin / across * side / down * side + bin % across * side / across
        });
        let within = numbers(&[1, 1, classes, bins], |at| at / bins * regions + region(at % bins))?;
        let map = self.map(MultiplyAdd, &[&images, &Term::scalar((classes * regions) as f64), &within])?;
        let mut fields = vec![map];
        for pair in [starts, steps, counts] {
            fields.push(self.expand(&pair, &[2, boxes, classes, bins])?);
        }
        let table = self.concat(&fields.iter().collect::<Vec<_>>(), 0)?;
        Ok(Placed {
            sides,
            maps: maps.reshaped([n * classes * regions, height, width, depth])?,
            table,
            extents,
        })
    }

    pub(super) fn roi_pool(&mut self, pooling: Pooling, inputs: &[&Term]) -> Result<Term> {
        let placed = self.place(pooling, inputs)?;
        self.apply(pooling.node(Pass::Means), &[&placed.maps, &placed.bins()?])
    }

    /// Of the input and, if there is one, of the offset.
    pub(super) fn roi_pool_gradients(
        &mut self,
        pooling: Pooling,
        inputs: &[&Term],
        given: &Term,
    ) -> Result<Vec<(usize, Term)>> {
        let placed @ Placed { sides: [n, classes, depth, regions, pixels], .. } =
            &self.place(pooling, inputs)?;
        let (boxes, bins, table) = (inputs[1].shape[0], pooling.bins(), &placed.bins()?);
        let given = &given.reshaped([boxes * classes, *depth, bins, 1])?;

        let bounds = self.bounds(&placed.table)?.reshaped([1, 6, 1, boxes * classes])?;
        let of_maps = self.apply(pooling.node(Pass::Maps), &[&placed.maps, table, given, &bounds])?;
        let of_maps = of_maps.reshaped([*n, *classes, *regions, *pixels, *depth])?;
        let of_input = (0, self.transpose(&of_maps, &[0, 1, 4, 2, 3])?);
        let Some(offset) = inputs.get(2) else { return Ok(vec![of_input]) };

        let slopes = self.apply(pooling.node(Pass::Slopes), &[&placed.maps, table, given])?;
        let slopes = slopes.reshaped([2, boxes, *classes, bins])?;
        let reach = self.scale(&placed.extents, pooling.op.gamma)?;
        let mut found =
            self.map(Multiply, &[&slopes, &reach]).and_then(|each| self.transpose(&each, &[1, 2, 0, 3]))?;
        let parts = offset.shape[2] * offset.shape[3];
        if parts != bins || (0..bins).any(|bin| pooling.part(bin, offset) != bin) {
            let members =
                numbers(&[bins, parts], |at| usize::from(pooling.part(at / parts, offset) == at % parts))?;
            found = self.matmul(&found.reshaped([found.count() / bins, bins])?, &members)?;
        }
        Ok(vec![of_input, (2, found)])
    }

    /// See [`Pass::Maps`].
    fn bounds(&mut self, table: &Term) -> Result<Term> {
        let mut fields = |first, count| self.narrow(table, 0, first, count);
        let (map, starts, steps, counts) = (fields(0, 1)?, fields(1, 2)?, fields(3, 2)?, fields(5, 2)?);
        let ends = self.map(MultiplyAdd, &[&steps, &counts, &starts])?;
        let mut extreme = |function, reduction| {
            let each =
                self.map(function, &[&starts, &ends]).and_then(|each| self.concat(&[&map, &each], 0))?;
            self.reduce(&each, &[3], reduction)
        };
        let both = [extreme(Min, Reduction::Min)?, extreme(Max, Reduction::Max)?];
        self.concat(&both.each_ref(), 0)
    }
}
