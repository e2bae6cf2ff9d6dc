//! A crate's modules, with the names that each defines and the paths that it mentions. Test code is left out.

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, UseTree};

/// The segments of a path. A module's own path starts below `crate`.
pub type Segments = Vec<String>;
/// Gives a file's text, if it exists.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Option<String>;

pub struct Mention {
    pub path: Segments,
    pub line: usize,
    /// A lone word in a `use` can be a module. Elsewhere it never is.
    pub is_use: bool,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub items: BTreeSet<String>,
    /// What each name that `use` brings in stands for.
    pub aliases: BTreeMap<String, Segments>,
    pub globs: Vec<Segments>,
    pub mentions: Vec<Mention>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Segments, Module>,
    /// `#[macro_export]` puts a macro at the crate's root, wherever it is defined.
    pub exported_macros: BTreeMap<String, Segments>,
}

impl Crate {
    pub fn load(root_file: &Path, read: Reader) -> Result<Self> {
        let mut krate = Self::default();
        let folder = root_file.parent().context("the crate has no folder")?;
        krate.add_file(Vec::new(), root_file, folder, read)?;
        Ok(krate)
    }

    /// `folder` is where the module's children have their files.
    fn add_file(&mut self, path: Segments, file: &Path, folder: &Path, read: Reader) -> Result<()> {
        let source = read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let parsed =
            syn::parse_file(&source).with_context(|| format!("cannot parse {}", file.display()))?;
        self.add(path, file, folder, &parsed.items, read)
    }

    fn add(
        &mut self,
        path: Segments,
        file: &Path,
        folder: &Path,
        items: &[Item],
        read: Reader,
    ) -> Result<()> {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            let (name, attributes) = header(item);
            if attributes.iter().any(is_for_tests) {
                continue;
            }
            if let Item::Mod(child) = item {
                self.add_child(&path, file, folder, child, read)?;
                continue;
            }
            module.visit_item(item);
            let Some(name) = name else { continue };
            module.items.insert(name.to_string());
            if attributes
                .iter()
                .any(|attribute| attribute.path().is_ident("macro_export"))
            {
                self.exported_macros.insert(name.to_string(), path.clone());
            }
        }
        self.modules.insert(path, module);
        Ok(())
    }

    fn add_child(
        &mut self,
        parent: &[String],
        file: &Path,
        folder: &Path,
        child: &ItemMod,
        read: Reader,
    ) -> Result<()> {
        let name = child.ident.to_string();
        let path = child_of(parent, &name);
        let folder = folder.join(&name);
        if let Some((_, items)) = &child.content {
            return self.add(path, file, &folder, items, read);
        }
        let mut file = folder.with_extension("rs");
        if read(&file).is_none() {
            file = folder.join("mod.rs");
        }
        self.add_file(path, &file, &folder, read)
    }
}

pub fn child_of(parent: &[String], name: &str) -> Segments {
    let mut path = parent.to_vec();
    path.push(name.into());
    path
}

/// The name that an item defines, if any, and its attributes.
fn header(item: &Item) -> (Option<&Ident>, &[Attribute]) {
    match item {
        Item::Const(it) => (Some(&it.ident), &it.attrs),
        Item::Enum(it) => (Some(&it.ident), &it.attrs),
        Item::Fn(it) => (Some(&it.sig.ident), &it.attrs),
        Item::Macro(it) => (it.ident.as_ref(), &it.attrs),
        Item::Mod(it) => (Some(&it.ident), &it.attrs),
        Item::Static(it) => (Some(&it.ident), &it.attrs),
        Item::Struct(it) => (Some(&it.ident), &it.attrs),
        Item::Trait(it) => (Some(&it.ident), &it.attrs),
        Item::Type(it) => (Some(&it.ident), &it.attrs),
        Item::Union(it) => (Some(&it.ident), &it.attrs),
        Item::Impl(it) => (None, &it.attrs),
        Item::Use(it) => (None, &it.attrs),
        _ => (None, &[]),
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    let condition = attribute.parse_args::<Ident>();
    attribute.path().is_ident("cfg") && condition.is_ok_and(|word| word == "test")
}

impl Module {
    fn mention(&mut self, path: Segments, at: proc_macro2::Span, is_use: bool) {
        let line = at.start().line;
        self.mentions.push(Mention { path, line, is_use });
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                self.add_use(&child_of(prefix, &step.ident.to_string()), &step.tree)
            }
            UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Name(leaf) => self.add_alias(prefix, &leaf.ident, None),
            UseTree::Rename(leaf) => self.add_alias(prefix, &leaf.ident, Some(&leaf.rename)),
            UseTree::Glob(glob) => {
                self.globs.push(prefix.to_vec());
                self.mention(prefix.to_vec(), glob.star_token.span, true);
            }
        }
    }

    fn add_alias(&mut self, prefix: &[String], leaf: &Ident, rename: Option<&Ident>) {
        let mut path = prefix.to_vec();
        if leaf != "self" {
            path.push(leaf.to_string());
        }
        let name = rename.map(Ident::to_string).or(path.last().cloned());
        self.aliases.insert(name.unwrap_or_default(), path.clone());
        self.mention(path, leaf.span(), true);
    }

    /// A macro's input need not be Rust, so this looks only for runs of `word::word`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut run: Vec<Ident> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues_run = colons == 2 && matches!(token, TokenTree::Ident(_));
            if !continues_run {
                self.add_run(&std::mem::take(&mut run));
            }
            colons = 0;
            match token {
                TokenTree::Ident(word) => run.push(word),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
        self.add_run(&run);
    }

    fn add_run(&mut self, run: &[Ident]) {
        if let [first, _, ..] = run {
            self.mention(
                run.iter().map(Ident::to_string).collect(),
                first.span(),
                false,
            );
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let Some(first) = path.segments.first() {
            let words = path
                .segments
                .iter()
                .map(|segment| segment.ident.to_string());
            self.mention(words.collect(), first.ident.span(), false);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(in some::path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
