//! Parses a crate into its modules: what each defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// The segments of a path. The crate's root module has none.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// Relative to `src/`.
    pub file: String,
    pub defined: BTreeSet<String>,
    /// By the name that each `use` binds.
    pub uses: Vec<(String, Path)>,
    pub globs: Vec<Path>,
    /// Every other path in its code.
    pub mentioned: Vec<Path>,
}

/// Leaves out test code. `read` takes a path relative to `src/`.
pub fn parse(read: &dyn Fn(&str) -> Option<String>) -> BTreeMap<Path, Module> {
    let mut parser = Parser {
        read,
        modules: BTreeMap::new(),
        current: Path::new(),
    };
    parser.parse_file(&["lib.rs".into()]);
    parser.modules
}

struct Parser<'a> {
    read: &'a dyn Fn(&str) -> Option<String>,
    modules: BTreeMap<Path, Module>,
    current: Path,
}

impl Parser<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn parse_file(&mut self, candidates: &[String]) {
        let found = (candidates.iter()).find_map(|file| Some((file, (self.read)(file)?)));
        let (file, text) = found.unwrap_or_else(|| panic!("none of {candidates:?} exists"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.parse_items(file, &syntax.items);
    }

    fn parse_items(&mut self, file: &str, items: &[Item]) {
        self.module().file = file.into();
        for item in items {
            let (attributes, name) = header(item);
            if !is_test(attributes) {
                self.module().defined.extend(name.map(ToString::to_string));
                self.visit_item(item);
            }
        }
    }

    fn add_use(&mut self, mut path: Path, tree: &UseTree) {
        let (item, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.module().globs.push(path),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((item != "self").then(|| item.to_string()));
        let name = alias.or(path.last().cloned()).unwrap_or_default();
        self.module().uses.push((name, path));
    }
}

impl Visit<'_> for Parser<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        let stem = self.current.join("/");
        match &item.content {
            Some((_, items)) => self.parse_items(&file, items),
            None => self.parse_file(&[format!("{stem}.rs"), format!("{stem}/mod.rs")]),
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Path::new(), &item.tree);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        if !is_test(&item.attrs) {
            visit::visit_impl_item_fn(self, item);
        }
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        self.module().mentioned.push(segments.collect());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes, where serde takes paths as strings.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut text = String::new();
        for token in tokens.clone() {
            match token {
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                token => text += &format!(" {token}"),
            }
        }
        let text = text.replace(" : : ", "::");
        let words = text.split(' ').map(|word| word.trim_matches('"'));
        let paths = words.filter(|word| word.contains("::"));
        let paths = paths.map(|word| word.split("::").map(String::from).collect());
        self.module().mentioned.extend(paths);
    }
}

/// Its attributes, and the name that it defines unless it is a module.
fn header(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(it) => (&it.attrs, Some(&it.ident)),
        Item::Enum(it) => (&it.attrs, Some(&it.ident)),
        Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
        Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
        Item::Static(it) => (&it.attrs, Some(&it.ident)),
        Item::Struct(it) => (&it.attrs, Some(&it.ident)),
        Item::Trait(it) => (&it.attrs, Some(&it.ident)),
        Item::Type(it) => (&it.attrs, Some(&it.ident)),
        Item::Impl(it) => (&it.attrs, None),
        Item::Mod(it) => (&it.attrs, None),
        Item::Use(it) => (&it.attrs, None),
        _ => (&[], None),
    }
}

fn is_test(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().flat_map(|it| it.meta.require_list());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}
