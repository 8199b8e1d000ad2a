//! The direction of the dependencies in `src`, which `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each uses only those before it. The command sees the library through `internals`, as the bindings do.
const LAYERS: [&str; 12] = [
    "base",
    "media",
    "io",
    "op",
    "graph",
    "import",
    "backend",
    "runtime",
    "api",
    "tools",
    "internals",
    "cli",
];

type Module = Vec<String>;

/// The code of each module, without its comments and unit tests.
fn read(folder: &Path, module: &[String], all: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = if name == "mod" { module.to_vec() } else { [module, &[name.to_owned()]].concat() };
        if path.is_dir() {
            read(&path, &own, all);
        } else if path.extension().unwrap() == "rs" && !["lib", "main", "tests"].contains(&name) {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().take_while(|line| *line != "mod tests {");
            all.insert(own, code.flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect());
        }
    }
}

/// What follows a `::`, such as `a::{b, c::D}`, as whole paths.
fn paths(text: &str) -> Vec<Module> {
    if let Some(list) = text.strip_prefix('{') {
        let mut depth = 0;
        let separators = list.char_indices().map_while(|(at, letter)| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            (depth >= 0).then_some((depth == 0 && letter == ',').then_some(at + 1))
        });
        return [0]
            .into_iter()
            .chain(separators.flatten())
            .flat_map(|at| paths(list[at..].trim_start()))
            .collect();
    }
    let (name, rest) =
        text.split_at(text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap());
    let tails = rest.strip_prefix("::").map_or(vec![Vec::new()], paths);
    tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect()
}

/// Who uses whom. The crate's root is the empty module.
fn dependencies() -> BTreeSet<(Module, Module)> {
    let (mut modules, mut pairs) = (BTreeMap::new(), BTreeSet::new());
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    for (module, code) in &modules {
        let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
        for path in
            starts.filter(|(at, _)| !code[..*at].ends_with("::")).flat_map(|(at, _)| paths(&code[at..]))
        {
            let mut used = module.clone();
            for name in path {
                match name.as_str() {
                    "crate" => used.clear(),
                    "super" => drop(used.pop()),
                    _ => used.push(name),
                }
            }
            while !modules.contains_key(&used) && used.pop().is_some() {}
            pairs.insert((module.clone(), used));
        }
    }
    assert!(pairs.len() > 1000);
    pairs
}

#[test]
fn a_layer_uses_only_those_below_it() {
    let rank = |module: &Module| match module.first() {
        Some(name) => {
            LAYERS.iter().position(|layer| layer == name).unwrap_or_else(|| panic!("{name} is no layer"))
        }
        // The root exports `api`.
        None => LAYERS.iter().position(|layer| *layer == "internals").unwrap(),
    };
    let is_wrong = |(user, used): &(Module, Module)| {
        rank(used) > rank(user) || (user[0] == "import" && used[0] == "backend")
    };
    assert_eq!(dependencies().into_iter().filter(is_wrong).collect::<Vec<_>>(), []);
}

/// A folder's `mod.rs` and its files may use each other.
#[test]
fn no_files_or_folders_depend_on_each_other() {
    let siblings = |(user, used): (Module, Module)| {
        let fork = user.iter().zip(&used).position(|(a, b)| a != b)?;
        Some((user[..=fork].join("/"), used[..=fork].join("/")))
    };
    let mut pairs: Vec<_> = dependencies().into_iter().filter_map(siblings).collect();
    // Whatever uses nothing, or is used by nothing, is in no cycle.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().cloned().unzip();
        if users == used {
            break;
        }
        pairs.retain(|pair| used.contains(&pair.0) && users.contains(&pair.1));
    }
    assert_eq!(pairs, []);
}
