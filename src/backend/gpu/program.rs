//! WGSL sources, and what their declarations say about bindings and uniforms.

use std::fmt::Write;

use super::half;
use crate::base::error::{Error, Result};
use crate::op::function::Function;

/// A kernel's file from `shaders/`, with the shared files that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub name: &'static str,
    pub parts: &'static [&'static str],
}

/// `source!("kernel", "shared file", ...)`. Every kernel gets `launch`, `numbers` and `functions`.
macro_rules! source {
    ($name:literal $(, $shared:literal)*) => {
        $crate::backend::gpu::program::Source {
            name: $name,
            parts: &[
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/shared/launch.wgsl")),
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/shared/numbers.wgsl")),
                $crate::backend::gpu::program::FUNCTIONS,
                $(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/shared/", $shared, ".wgsl")),)*
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl")),
            ],
        }
    };
}
pub(crate) use source;

pub(crate) const FUNCTIONS: &str =
    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/shared/functions.wgsl"));

/// The number that the shaders declare under a function's name.
pub(crate) fn number_of(function: Function) -> u32 {
    let declared = FUNCTIONS
        .lines()
        .filter_map(|line| line.strip_prefix("const FN_")?.strip_suffix("u;")?.split_once(" = "));
    let own = function.name();
    let mut found = declared.filter(|(name, _)| {
        name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase()).eq(own.bytes())
    });
    found.find_map(|(_, number)| number.parse().ok()).expect("`functions.wgsl` declares every function")
}

/// What wgpu's driver ends each compute pass with.
pub(crate) fn relay() -> Program {
    let parts = &[include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/relay.wgsl"))];
    Program::new(Source { name: "relay", parts }, 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Number(usize),
    Flag(bool),
    /// The bits of an `f32`.
    Real(u32),
}

impl From<usize> for Constant {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Constant {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<f32> for Constant {
    fn from(real: f32) -> Self {
        Self::Real(real.to_bits())
    }
}

/// A source with its constants: one pipeline. Constants are prepended as `const`, because an
/// `override` cannot size an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Program {
    pub source: Source,
    /// The workgroup size, which shaders know as `THREADS`.
    pub threads: usize,
    constants: Vec<(&'static str, Constant)>,
    /// Declares the inputs writable too. wgpu demands that where one is in the same buffer as an output.
    pub all_writable: bool,
    /// The storage buffers that are in f16.
    halves: Vec<&'static str>,
}

impl std::hash::Hash for Program {
    /// The name stands in for the text.
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.source.name, self.threads, &self.constants, &self.halves).hash(state);
    }
}

impl Program {
    pub fn new(source: Source, threads: usize) -> Self {
        Self {
            source,
            threads,
            constants: vec![("THREADS", threads.into())],
            all_writable: false,
            halves: Vec::new(),
        }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Constant>) -> Self {
        self.constants.push((name, value.into()));
        self
    }

    /// With these storage buffers in f16, and one more binding: `overflow`.
    pub fn narrowed(self, halves: Vec<&'static str>) -> Self {
        Self { halves, ..self }.with("NARROWS", true)
    }

    pub fn is_set(&self, flag: &str) -> bool {
        matches!(named(&self.constants, flag), Ok(Constant::Flag(true)))
    }

    /// Its constants that are not floats. A flag is 0 or 1.
    pub fn numbers(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.constants.iter().filter_map(|&(name, value)| match value {
            Constant::Number(number) => Some((name, number)),
            Constant::Flag(flag) => Some((name, flag.into())),
            Constant::Real(_) => None,
        })
    }

    pub fn wgsl(&self) -> String {
        let parts = self.source.parts.iter().copied().chain(self.is_set("NARROWS").then_some(half::WGSL));
        let whole = parts.collect::<Vec<_>>().join("\n");
        // WGSL has no conditional declarations, so a line that ends in `// if FLAG` is left out unless that flag is set.
        let is_kept = |line: &&str| line.split_once(" // if ").is_none_or(|(_, flag)| self.is_set(flag));
        let (directives, lines): (Vec<_>, Vec<_>) =
            whole.lines().filter(is_kept).partition(|line| line.starts_with("enable "));
        let mut text: String = directives.into_iter().flat_map(|line| [line, "\n"]).collect();
        for (name, value) in &self.constants {
            // Writing to a string cannot fail.
            let _ = match value {
                Constant::Number(number) => writeln!(text, "const {name} = {number}u;"),
                Constant::Flag(flag) => writeln!(text, "const {name} = {flag};"),
                Constant::Real(bits) => writeln!(text, "const {name} = {:e}f;", f32::from_bits(*bits)),
            };
        }
        self.unroll(&lines, &mut text);
        let text = self.halves.iter().fold(text, |text, name| half::rewrite(&text, name));
        if self.all_writable { text.replace("<storage, read>", "<storage, read_write>") } else { text }
    }

    /// Appends `lines`, with each loop that is marked `// unroll` written out. WGSL has no such hint, and an array that
    /// a loop indexes stays in registers only if a driver chooses to unroll it. The loop counts from 0 to a number, or to one of the host's constants.
    fn unroll(&self, mut lines: &[&str], text: &mut String) {
        while let [line, rest @ ..] = lines {
            let Some((counter, count, length)) = self.marked_loop(line, rest) else {
                text.extend([line, "\n"]);
                lines = rest;
                continue;
            };
            let indent = &line[..line.len() - line.trim_start().len()];
            for index in 0..count {
                let _ = writeln!(text, "{indent}{{ let {counter} = {index}u;");
                self.unroll(&rest[..=length], text);
            }
            lines = &rest[length + 1..];
        }
    }

    /// Its counter, its count, and the lines of its body.
    fn marked_loop<'a>(&self, line: &'a str, rest: &[&str]) -> Option<(&'a str, usize, usize)> {
        let (indent, head) = line.strip_suffix("{ // unroll")?.split_once("for (var ")?;
        let (counter, bound) = (head.split_once(" = 0u;")?.0, head.split_once("< ")?.1.split_once(';')?.0);
        let count = match named(&self.constants, bound) {
            Ok(&Constant::Number(count)) => count,
            _ => bound.strip_suffix('u')?.parse().ok()?,
        };
        Some((counter, count, rest.iter().position(|line| line.strip_prefix(indent) == Some("}"))?))
    }

    pub fn parse(&self) -> Result<(naga::Module, Interface)> {
        let text = self.wgsl();
        let module = naga::front::wgsl::parse_str(&text)
            .map_err(|error| Error::device(error.emit_to_string(&text)).within(self.source.name))?;
        let interface = Interface::of(&module);
        Ok((module, interface))
    }
}

/// A shader's bindings, read from its own declarations so that the host mirrors no struct by hand.
/// Binding 0 is the uniform block.
#[derive(Debug, Default)]
pub(crate) struct Interface {
    pub storage: Vec<Storage>,
    /// Each scalar of the uniform block: its path and its offset in words.
    uniforms: Vec<(String, usize)>,
    uniform_words: usize,
}

#[derive(Debug)]
pub(crate) struct Storage {
    pub name: String,
    pub binding: u32,
    pub writable: bool,
}

impl Interface {
    fn of(module: &naga::Module) -> Self {
        let mut interface = Self::default();
        for (_, global) in module.global_variables.iter() {
            match (global.space, &global.binding) {
                (naga::AddressSpace::Uniform, _) => interface.add_uniform(module, global.ty, "", 0),
                (naga::AddressSpace::Storage { access }, Some(binding)) => interface.storage.push(Storage {
                    name: global.name.clone().unwrap_or_default(),
                    binding: binding.binding,
                    writable: access.contains(naga::StorageAccess::STORE),
                }),
                _ => {}
            }
        }
        interface
    }

    fn add_uniform(&mut self, module: &naga::Module, ty: naga::Handle<naga::Type>, path: &str, offset: u32) {
        let naga::TypeInner::Struct { members, span } = &module.types[ty].inner else {
            self.uniforms.push((path.trim_start_matches('.').to_owned(), offset as usize / 4));
            return;
        };
        self.uniform_words = self.uniform_words.max((offset + span) as usize / 4);
        for member in members {
            let path = format!("{path}.{}", member.name.as_deref().unwrap_or_default());
            self.add_uniform(module, member.ty, &path, offset + member.offset);
        }
    }

    pub fn has_uniforms(&self) -> bool {
        self.uniform_words > 0
    }

    /// The uniform block's contents.
    pub fn encode(&self, values: &[(String, u32)]) -> Result<Vec<u32>> {
        let mut block = vec![0; self.uniform_words];
        for (path, offset) in &self.uniforms {
            block[*offset] = *named(values, path)?;
        }
        Ok(block)
    }
}

/// What the host supplies for one of a shader's declarations.
pub(crate) fn named<'a, T>(supplied: &'a [(impl AsRef<str>, T)], name: &str) -> Result<&'a T> {
    let found = supplied.iter().find(|(key, _)| key.as_ref() == name);
    found
        .map(|(_, value)| value)
        .ok_or_else(|| Error::device(format!("a shader's `{name}` was not supplied")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_loops_are_written_out() {
        const TEXT: &str = "for (var i = 0u; i < N; i++) { // unroll\n for (var j = 0u; j < N; j++) {\n  f(i, j);\n }\n}\nend";
        let text = Program::new(Source { name: "", parts: &[TEXT] }, 1).with("N", 2_usize).wgsl();
        let turn = |i| format!("{{ let i = {i}u;\n for (var j = 0u; j < N; j++) {{\n  f(i, j);\n }}\n}}\n");
        assert!(text.ends_with(&format!("const N = 2u;\n{}{}end\n", turn(0), turn(1))), "{text}");
    }
}
