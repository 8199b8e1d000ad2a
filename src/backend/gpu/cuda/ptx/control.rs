//! Statements: calls, branches and loops, and what the variables hold where paths meet.

use std::mem;

use naga::{Barrier, Block, CollectiveOperation, Expression, Handle, Statement, SubgroupOperation};

use super::code::{Line, Scalar};
use super::{Frame, Translator, Value, refuse_variant};
use crate::base::error::Result;

/// The turns and the lines up to which a loop is unrolled. A GEMM's stage fits. Beyond them, the driver would start
/// more loads at once than it has registers for.
const SHORT: [usize; 2] = [8, 1500];
/// The same for a loop that walks through registers, where an index that is not known costs a selection an element.
const TILE: [usize; 2] = [1024, 100_000];

/// A jump whose label is still to come.
pub(super) struct Edge {
    /// That of its moves, which the jump follows.
    line: usize,
    variables: Vec<Scalar>,
}

struct Loop<'a> {
    body: &'a Block,
    continuing: &'a Block,
    break_if: Option<Handle<Expression>>,
}

impl Translator<'_> {
    /// Translates the frame's function, and gives its result.
    pub fn run_frame(&mut self) -> Result<Vec<Scalar>> {
        let (function, outer) = (self.frame.function, self.variables.len());
        self.frame.outer_variables = outer;
        for (_, local) in function.local_variables.iter() {
            let initial = match local.init {
                Some(init) => self.data(init)?,
                None => self.zero(&self.module.types[local.ty].inner)?,
            };
            let first = self.declare(initial);
            self.frame.locals.push(first);
        }
        self.block(&function.body)?;
        self.leave_function(Vec::new());
        let returns = mem::take(&mut self.frame.returns);
        self.meet(returns);
        Ok(self.variables.split_off(outer))
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        block.iter().try_for_each(|statement| if self.reachable { self.statement(statement) } else { Ok(()) })
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => range.clone().try_for_each(|handle| self.emit(handle))?,
            Statement::Block(ref block) => self.block(block)?,
            Statement::Store { pointer, value } => {
                let (pointer, scalars) = (self.pointer(pointer)?, self.data(value)?);
                self.store(&pointer, self.type_of(value), &scalars)?;
            }
            Statement::If { condition, ref accept, ref reject } => {
                self.branch(condition, |this| this.block(accept), |this| this.block(reject))?;
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                self.repeat(&Loop { body, continuing, break_if })?;
            }
            Statement::Break => self.leave_loop(),
            Statement::Continue => {
                let edge = self.leave();
                self.frame.continues.extend(edge);
            }
            Statement::Return { value } => {
                let result = value.map(|value| self.data(value)).transpose()?;
                self.leave_function(result.unwrap_or_default());
            }
            Statement::Call { function, ref arguments, result } => {
                let arguments =
                    arguments.iter().map(|&argument| self.value(argument)).collect::<Result<_>>()?;
                let callee = Frame::new(&self.module.functions[function], &self.info[function], arguments);
                let caller = mem::replace(&mut self.frame, callee);
                let scalars = self.run_frame()?;
                self.frame = caller;
                if let Some(result) = result {
                    self.frame.values[result.index()] = Some(Value::Data(scalars));
                }
            }
            Statement::CooperativeStore { target, ref data } => {
                let sums = self.data(target)?;
                self.store_matrix(&sums, data)?;
            }
            Statement::SubgroupCollectiveOperation {
                op: SubgroupOperation::Add,
                collective_op: CollectiveOperation::Reduce,
                argument,
                result,
            } => {
                let sums = self.data(argument)?.into_iter().map(|own| self.code.warp_sum(own)).collect();
                self.frame.values[result.index()] = Some(Value::Data(sums));
            }
            // It orders a workgroup's accesses to global memory too.
            Statement::ControlBarrier(what) if (Barrier::WORK_GROUP | Barrier::STORAGE).contains(what) => {
                self.code.barrier();
            }
            _ => return Err(refuse_variant("statement", statement)),
        }
        Ok(())
    }

    fn branch(
        &mut self,
        condition: Handle<Expression>,
        accept: impl FnOnce(&mut Self) -> Result<()>,
        reject: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let condition = self.data(condition)?[0];
        if let Some(holds) = condition.bits() {
            return if holds == 1 { accept(self) } else { reject(self) };
        }
        let otherwise = self.code.not(condition);
        let skip = self.jump(otherwise);
        accept(self)?;
        let accepted = self.leave();
        self.place_label(vec![skip]);
        reject(self)?;
        self.meet(accepted.into_iter().collect());
        Ok(())
    }

    fn repeat(&mut self, each: &Loop<'_>) -> Result<()> {
        let outer = (mem::take(&mut self.frame.breaks), mem::take(&mut self.frame.continues));
        let (start, initial) = (self.code.lines.len(), self.variables.clone());
        let mut carried = vec![false; initial.len()];
        let mut done = self.unroll(each)?;
        while !done {
            self.code.rewind(start);
            self.frame.breaks.clear();
            self.frame.returns.retain(|edge| edge.line < start);
            (self.variables, self.reachable) = (initial.clone(), true);
            done = self.roll(each, &mut carried)?;
        }
        let breaks = mem::take(&mut self.frame.breaks);
        (self.frame.breaks, self.frame.continues) = outer;
        self.meet(breaks);
        Ok(())
    }

    /// Writes turn after turn. False if it is not known when they end, or if they grow too long.
    fn unroll(&mut self, each: &Loop<'_>) -> Result<bool> {
        let (start, mut turns, mut walks) = (self.code.lines.len(), 0, false);
        let mut indices = 0..0;
        while self.reachable {
            // It takes two turns to see whether indices change, and one more than all to find the end.
            let [most_turns, most_lines] = if walks || turns < 2 { TILE } else { SHORT };
            if !self.frame.breaks.is_empty()
                || turns > most_turns
                || self.code.lines.len() - start > most_lines
            {
                return Ok(false);
            }
            let first = self.indices.len();
            self.turn(each)?;
            let before = mem::replace(&mut indices, first..self.indices.len());
            walks |= turns > 0 && self.indices[before] != self.indices[indices.clone()];
            turns += 1;
        }
        Ok(true)
    }

    /// Writes a real loop, in which the variables that are `carried` have registers of their own. False if a
    /// turn changes others too, which are then added.
    fn roll(&mut self, each: &Loop<'_>, carried: &mut [bool]) -> Result<bool> {
        let mut moves = Vec::new();
        for (held, _) in self.variables.iter_mut().zip(carried.iter()).filter(|(_, carried)| **carried) {
            let register = self.code.register(held.kind);
            moves.push((register, mem::replace(held, register)));
        }
        self.code.push(Line::Moves(moves));
        let (head, before) = (self.code.push(Line::Label), self.variables.clone());
        self.turn(each)?;
        if !self.reachable {
            return Ok(true);
        }

        let (mut copies, mut moves, mut settled) = (Vec::new(), Vec::new(), true);
        for ((&old, &new), carried) in before.iter().zip(&self.variables).zip(carried) {
            if new == old {
                continue;
            }
            settled &= mem::replace(carried, true);
            // An earlier move may overwrite the source, as when two variables swap.
            let is_overwritten = moves.iter().any(|(to, _): &(Scalar, Scalar)| to.place == new.place);
            let source = if is_overwritten { self.code.register(new.kind) } else { new };
            copies.extend(is_overwritten.then_some((source, new)));
            moves.push((old, source));
        }
        self.code.push(Line::Moves([copies, moves].concat()));
        self.code.push(Line::Jump { when: Scalar::TRUE, to: head });
        self.reachable = false;
        Ok(settled)
    }

    fn turn(&mut self, each: &Loop<'_>) -> Result<()> {
        self.block(each.body)?;
        let continues = mem::take(&mut self.frame.continues);
        self.meet(continues);
        self.block(each.continuing)?;
        let leave = |this: &mut Self| {
            this.leave_loop();
            Ok(())
        };
        each.break_if
            .filter(|_| self.reachable)
            .map_or(Ok(()), |condition| self.branch(condition, leave, |_| Ok(())))
    }

    fn jump(&mut self, when: Scalar) -> Edge {
        let line = self.code.push(Line::Moves(Vec::new()));
        self.code.push(Line::Jump { when, to: 0 });
        Edge { line, variables: self.variables.clone() }
    }

    /// Jumps away, unless nothing gets here.
    fn leave(&mut self) -> Option<Edge> {
        mem::replace(&mut self.reachable, false).then(|| self.jump(Scalar::TRUE))
    }

    fn leave_loop(&mut self) {
        let edge = self.leave();
        self.frame.breaks.extend(edge);
    }

    /// The result takes the place of the function's own variables.
    fn leave_function(&mut self, result: Vec<Scalar>) {
        if let Some(mut edge) = self.leave() {
            edge.variables.splice(self.frame.outer_variables.., result);
            self.frame.returns.push(edge);
        }
    }

    /// Goes on from where `edges` and the current path meet.
    fn meet(&mut self, mut edges: Vec<Edge>) {
        if edges.is_empty() {
            return;
        }
        edges.extend(self.leave());
        match edges.as_mut_slice() {
            // A jump to the next line is none.
            [only] if only.line + 2 == self.code.lines.len() => {
                self.code.rewind(only.line);
                (self.variables, self.reachable) = (mem::take(&mut only.variables), true);
            }
            _ => self.place_label(edges),
        }
    }

    /// A variable on which the edges, in the order of their lines, disagree gets a new register that each sets.
    fn place_label(&mut self, edges: Vec<Edge>) {
        let (label, first) = (self.code.push(Line::Label), &edges[0]);
        self.code.forget(first.line);
        let merge =
            |(slot, &held): (usize, &Scalar)| match edges.iter().all(|edge| edge.variables[slot] == held) {
                true => held,
                false => self.code.register(held.kind),
            };
        self.variables = first.variables.iter().enumerate().map(merge).collect();
        self.reachable = true;
        for Edge { line, variables } in edges {
            let moves = self.variables.iter().copied().zip(variables).filter(|(to, from)| to != from);
            self.code.lines[line] = Line::Moves(moves.collect());
            if let Line::Jump { to, .. } = &mut self.code.lines[line + 1] {
                *to = label;
            }
        }
    }
}
