//! Translates a WGSL compute shader, as naga's IR, to PTX that every NVIDIA card since Kepler compiles. Only a
//! shader with cooperative matrices gets a later level of PTX, that of the card.
//!
//! It walks the shader once, as an interpreter would, with a list of [`Scalar`]s for each value. What is known
//! is computed on the spot, and the rest becomes instructions. So calls are inlined, counted loops are unrolled,
//! and every variable is in registers: a kernel has no stack. The driver allocates registers and schedules.
//!
//! Every index is clamped unless it is known to be in range, so no kernel can reach outside its bindings.

mod arithmetic;
mod builtins;
mod code;
mod control;
mod expression;
mod listing;
mod memory;
mod types;
mod warp;

use std::fmt::{Debug, Display};

use naga::valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, BinaryOperator, Binding, BuiltIn, Function, Handle, Module, Type, TypeInner};

use crate::base::error::{Error, Result};
use code::{Address, Code, Kind, Scalar, Space};
use control::Edge;
use memory::Pointer;
use warp::LANES;
pub(super) use warp::MATRIX_CARDS;

/// The CUDA version, as drivers give it, that brought the version of PTX in [`listing`].
pub(super) const OLDEST_DRIVER: u32 = 9000;
/// The architecture that [`listing`] targets.
pub(super) const OLDEST_CARD: u32 = 30;
/// The CUDA version whose PTX has the instructions for matrices.
pub(super) const MATRIX_DRIVER: u32 = 11_000;

/// A storage buffer's argument: its address in 64 bits, its last index, and padding.
const BUFFER_WORDS: usize = 4;

/// A translated shader. Its one parameter is a block of words: the buffers' arguments, then the uniforms.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub name: String,
    pub ptx: String,
    pub threads: u32,
    /// Each storage buffer's name, and the bytes in one of its elements.
    buffers: Vec<(String, usize)>,
    argument_words: usize,
}

impl Kernel {
    /// The block to launch it with. `bind` gives a buffer's address and its length in words.
    pub fn arguments(
        &self,
        uniforms: &[u32],
        bind: impl Fn(&str) -> Result<(u64, usize)>,
    ) -> Result<Vec<u32>> {
        let mut block = Vec::new();
        for (name, element_bytes) in &self.buffers {
            let (address, words) = bind(name)?;
            let last = (4 * words / element_bytes).checked_sub(1).and_then(|last| u32::try_from(last).ok());
            let last =
                last.ok_or_else(|| Error::device(format!("`{name}` cannot be bound to {words} words")))?;
            block.extend([address as u32, (address >> 32) as u32, last, 0]);
        }
        block.extend(uniforms);
        block.resize(self.argument_words, 0);
        Ok(block)
    }

    /// Its storage buffers, in the order that [`rebind`](Self::rebind) counts.
    pub fn buffers(&self) -> impl Iterator<Item = &str> {
        self.buffers.iter().map(|(name, _)| name.as_str())
    }

    /// Moves one buffer of a block of [arguments](Self::arguments) to another address.
    pub fn rebind(block: &mut [u32], buffer: usize, address: u64) {
        block[BUFFER_WORDS * buffer..][..2].copy_from_slice(&[address as u32, (address >> 32) as u32]);
    }
}

/// Translates the entry point `main`, for a card of this architecture. A thread is to have at most so many registers.
pub(crate) fn translate(name: &str, module: &Module, architecture: u32, registers: u32) -> Result<Kernel> {
    let kernel = || {
        let validated = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module);
        let info = validated.map_err(|error| Error::device(error.as_inner().to_string()))?;
        let main = module.entry_points.iter().position(|entry| entry.name == "main");
        let main = main.ok_or_else(|| refuse("a shader without `main`"))?;
        let entry = &module.entry_points[main];
        let [threads @ 1..=1024, 1, 1] = entry.workgroup_size else {
            return Err(refuse("a workgroup that is not one row of at most 1024"));
        };
        let frame = Frame::new(&entry.function, info.get_entry_point(main), Vec::new());
        Translator::new(module, &info, frame, threads, architecture).kernel(name, registers)
    };
    kernel().map_err(|error| error.within(name))
}

fn refuse(what: impl Display) -> Error {
    Error::unsupported(format!("the PTX translator does not cover {what}"))
}

/// Refuses a variant of one of naga's enums by its name.
fn refuse_variant(class: &str, variant: &impl Debug) -> Error {
    let name: String = format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
    refuse(format_args!("the {class} `{name}`"))
}

#[derive(Clone, Debug)]
enum Value {
    /// The scalars of a vector, matrix, array or struct are in the order of its declaration.
    Data(Vec<Scalar>),
    Pointer(Pointer),
}

/// One call that is being inlined.
struct Frame<'a> {
    function: &'a Function,
    info: &'a FunctionInfo,
    arguments: Vec<Value>,
    /// By expression, once it has been emitted.
    values: Vec<Option<Value>>,
    /// Where each local variable starts in [`Translator::variables`].
    locals: Vec<usize>,
    /// How many of those variables outlive the call.
    outer_variables: usize,
    returns: Vec<Edge>,
    /// Those of the innermost loop.
    breaks: Vec<Edge>,
    continues: Vec<Edge>,
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, info: &'a FunctionInfo, arguments: Vec<Value>) -> Self {
        Self {
            function,
            info,
            arguments,
            values: vec![None; function.expressions.len()],
            locals: Vec::new(),
            outer_variables: 0,
            returns: Vec::new(),
            breaks: Vec::new(),
            continues: Vec::new(),
        }
    }
}

struct Translator<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    code: Code,
    frame: Frame<'a>,
    globals: Vec<Pointer>,
    /// What each scalar of the private and local variables holds at this point of the code.
    variables: Vec<Scalar>,
    /// False after a jump, until the next label.
    reachable: bool,
    /// Each index so far into something that is held in registers, if it was known.
    indices: Vec<Option<u32>>,
    threads: u32,
    architecture: u32,
    has_matrices: bool,
}

/// What the global variables take.
#[derive(Default)]
struct Resources {
    buffers: Vec<(String, usize)>,
    argument_bytes: u32,
    shared_bytes: u32,
}

impl<'a> Translator<'a> {
    fn new(
        module: &'a Module,
        info: &'a ModuleInfo,
        frame: Frame<'a>,
        threads: u32,
        architecture: u32,
    ) -> Self {
        let (code, globals, variables, indices) = Default::default();
        Self {
            module,
            info,
            code,
            frame,
            globals,
            variables,
            reachable: true,
            indices,
            threads,
            architecture,
            has_matrices: false,
        }
    }

    fn kernel(mut self, name: &str, registers: u32) -> Result<Kernel> {
        let threads = self.threads;
        let Resources { buffers, argument_bytes, shared_bytes } = self.declare_globals()?;
        self.zero_shared_memory(shared_bytes, threads);
        for argument in &self.frame.function.arguments {
            let scalars = self.input(argument.ty, argument.binding.as_ref())?;
            self.frame.arguments.push(Value::Data(scalars));
        }
        self.run_frame()?;

        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let argument_bytes = argument_bytes.max(16);
        let level = match self.has_matrices {
            false => ("6.0", OLDEST_CARD),
            true if self.architecture < MATRIX_CARDS[1] => ("6.5", MATRIX_CARDS[0]),
            true => ("7.0", MATRIX_CARDS[1]),
        };
        let head = listing::Head { name: &name, level, threads, registers, argument_bytes, shared_bytes };
        let ptx = listing::write(&head, self.code.finish());
        Ok(Kernel { name, ptx, threads, buffers, argument_words: argument_bytes as usize / 4 })
    }

    fn declare_globals(&mut self) -> Result<Resources> {
        let (module, mut used) = (self.module, Resources::default());
        let buffers = module.global_variables.iter().filter(|(_, global)| is_storage(global.space)).count();
        let uniforms = (4 * BUFFER_WORDS * buffers) as u32;
        used.argument_bytes = uniforms;

        for (_, global) in module.global_variables.iter() {
            let ty = &module.types[global.ty].inner;
            let take = |used: &mut u32, space, symbol| {
                let offset = *used;
                *used += ty.size(module.to_ctx()).next_multiple_of(16);
                Pointer::Memory(Address { space, base: Scalar::symbol(symbol), offset })
            };
            let pointer = match (global.space, ty) {
                (AddressSpace::Private, _) => {
                    let initial = global.init.map_or(self.zero(ty), |init| self.constant(init))?;
                    Pointer::to_variable(self.declare(initial))
                }
                (AddressSpace::WorkGroup, _) => take(&mut used.shared_bytes, Space::Shared, listing::SHARED),
                (AddressSpace::Uniform, _) if used.argument_bytes == uniforms => {
                    take(&mut used.argument_bytes, Space::Parameter, code::ARGUMENTS)
                }
                (AddressSpace::Uniform, _) => return Err(refuse("a second uniform block")),
                (
                    AddressSpace::Storage { .. },
                    TypeInner::Array { size: naga::ArraySize::Dynamic, stride, .. },
                ) => {
                    let offset = (4 * BUFFER_WORDS * used.buffers.len()) as u32;
                    used.buffers.push((global.name.clone().unwrap_or_default(), *stride as usize));
                    let generic = self.code.parameter(Kind::Address, offset);
                    let start = self.code.compute("cvta.to.global.u64", Kind::Address, &[generic]);
                    Pointer::Buffer { start, last: self.code.parameter(Kind::Unsigned, offset + 8) }
                }
                (AddressSpace::Storage { .. }, _) => {
                    return Err(refuse("a storage buffer that is not an array without a length"));
                }
                (space, _) => return Err(refuse_variant("address space", &space)),
            };
            self.globals.push(pointer);
        }
        Ok(used)
    }

    /// Adds a variable, and gives its place in [`Self::variables`].
    fn declare(&mut self, initial: Vec<Scalar>) -> usize {
        let first = self.variables.len();
        self.variables.extend(initial);
        first
    }

    /// WGSL promises zeros there, and CUDA does not.
    fn zero_shared_memory(&mut self, bytes: u32, threads: u32) {
        let lane = self.code.special("%tid.x", threads - 1);
        for first in (0..bytes / 16).step_by(threads as usize) {
            let inside = self.code.binary(BinaryOperator::Less, lane, Scalar::unsigned(bytes / 16 - first));
            let start =
                Address { space: Space::Shared, base: Scalar::symbol(listing::SHARED), offset: 16 * first };
            let address = self.code.element(start, lane, 16);
            self.code.store(inside, address, &[Scalar::float(0.0); 4]);
        }
        if bytes > 0 {
            self.code.barrier();
        }
    }

    /// An argument of the entry point.
    fn input(&mut self, ty: Handle<Type>, binding: Option<&Binding>) -> Result<Vec<Scalar>> {
        let mut vector =
            |names: [&'static str; 3]| names.map(|name| self.code.special(name, u32::MAX)).to_vec();
        match (binding, &self.module.types[ty].inner) {
            (Some(Binding::BuiltIn(BuiltIn::WorkGroupId)), _) => {
                Ok(vector(["%ctaid.x", "%ctaid.y", "%ctaid.z"]))
            }
            (Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)), _) => {
                Ok(vector(["%nctaid.x", "%nctaid.y", "%nctaid.z"]))
            }
            (Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)), _) => {
                Ok(vec![self.code.special("%tid.x", self.threads - 1)])
            }
            (Some(Binding::BuiltIn(BuiltIn::SubgroupId)), _) => Ok(vec![self.digit(LANES, 1024 / LANES, 1)]),
            (Some(Binding::BuiltIn(BuiltIn::SubgroupInvocationId)), _) => Ok(vec![self.digit(1, LANES, 1)]),
            (Some(Binding::BuiltIn(BuiltIn::NumSubgroups)), _) => {
                Ok(vec![Scalar::unsigned(self.threads.div_ceil(LANES))])
            }
            (Some(Binding::BuiltIn(other)), _) => Err(refuse_variant("built-in value", other)),
            (None, TypeInner::Struct { members, .. }) => {
                let each = members.iter().map(|member| self.input(member.ty, member.binding.as_ref()));
                Ok(each.collect::<Result<Vec<_>>>()?.concat())
            }
            _ => Err(refuse("an input that is not a built-in value")),
        }
    }
}

fn is_storage(space: AddressSpace) -> bool {
    matches!(space, AddressSpace::Storage { .. })
}
