//! Which file imports from which.
//!
//! A path counts for the file that defines the item, whichever re-exports it passes through. A
//! re-export is an import too. Method calls name no path, and so are not seen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::modules::{self, Module, Path};

/// Ends the search through globs that import each other.
const MAX_REEXPORTS: usize = 6;

/// For each file, the other files that it imports from.
pub struct Graph(BTreeMap<String, BTreeSet<String>>);

impl Graph {
    pub fn of(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let modules = Resolver(modules::parse(read));
        let mut imports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (scope, module) in &modules.0 {
            let named = module.uses.iter().map(|(_, path)| path);
            let items = (named.chain(&module.mentioned))
                .filter_map(|path| modules.resolve(scope, path, Want::Item, 0))
                .filter(|target| target.is_item);
            let globs = module.globs.iter();
            let globs = globs.filter_map(|path| modules.resolve(scope, path, Want::Module, 0));
            let files = items.chain(globs).map(|it| &modules.0[&it.module].file);
            let others = files.filter(|file| **file != module.file).cloned();
            imports
                .entry(module.file.clone())
                .or_default()
                .extend(others);
        }
        Self(imports)
    }

    pub fn imports(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.0.iter()).flat_map(|(from, all)| all.iter().map(move |to| (&**from, &**to)))
    }

    /// The shortest cycle through each file that is on one, as `a.rs -> b.rs -> a.rs`.
    pub fn cycles(&self) -> BTreeSet<String> {
        let cycles = self.0.keys().filter_map(|file| self.shortest_cycle(file));
        let describe = |mut cycle: Vec<&str>| {
            let first = (0..cycle.len()).min_by_key(|index| cycle[*index]);
            cycle.rotate_left(first.unwrap_or_default());
            format!("{} -> {}", cycle.join(" -> "), cycle[0])
        };
        cycles.map(describe).collect()
    }

    fn shortest_cycle<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let (mut queue, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(chain) = queue.pop_front() {
            for next in &self.0[*chain.last()?] {
                if next == start {
                    return Some(chain);
                } else if seen.insert(next) {
                    queue.push_back([&chain[..], &[next]].concat());
                }
            }
        }
        None
    }
}

/// A module and a function may have the same name.
#[derive(Clone, Copy, PartialEq)]
enum Want {
    Module,
    Item,
}

/// A module, or an item that it defines.
struct Target {
    module: Path,
    is_item: bool,
}

struct Resolver(BTreeMap<Path, Module>);

impl Resolver {
    /// `None` for a local name, or a path into another crate.
    fn resolve(&self, scope: &Path, path: &[String], want: Want, depth: usize) -> Option<Target> {
        let mut module = scope.clone();
        for (index, name) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ => {
                    let want = if is_last { want } else { Want::Module };
                    match self.look_up(&module, name, want, depth)? {
                        item @ Target { is_item: true, .. } => return Some(item),
                        target => module = target.module,
                    }
                }
            }
        }
        let is_item = false;
        Some(Target { module, is_item })
    }

    fn look_up(&self, scope: &Path, name: &str, want: Want, depth: usize) -> Option<Target> {
        let module = self.0.get(scope).filter(|_| depth <= MAX_REEXPORTS)?;
        let child = [&scope[..], &[name.into()]].concat();
        let is_child = want == Want::Module && self.0.contains_key(&child);
        if is_child || module.defined.contains(name) {
            return Some(Target {
                module: if is_child { child } else { scope.clone() },
                is_item: !is_child,
            });
        }
        if let Some((_, path)) = module.uses.iter().find(|(bound, _)| bound == name) {
            return self.resolve(scope, path, want, depth + 1);
        }
        module.globs.iter().find_map(|glob| {
            let source = self.resolve(scope, glob, Want::Module, depth + 1);
            let source = source.filter(|it| !it.is_item)?;
            self.look_up(&source.module, name, want, depth + 1)
        })
    }
}
