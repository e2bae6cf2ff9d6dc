//! Which module uses which, with every re-export followed to the definition.

use super::modules::{Crate, Mention, Segments, child_of};

pub struct Import {
    pub from: Segments,
    pub to: Segments,
    /// The file and line, and the path as it is written there.
    pub place: String,
}

impl Import {
    /// The two modules with one parent that this import joins, unless one end holds the other.
    pub fn siblings(&self) -> Option<(&[String], &[String])> {
        let mut pairs = self.from.iter().zip(&self.to);
        let fork = pairs.position(|(from, to)| from != to)?;
        Some((&self.from[..=fork], &self.to[..=fork]))
    }
}

pub fn of(krate: &Crate) -> Vec<Import> {
    let mut imports = Vec::new();
    for (from, module) in &krate.modules {
        for mention in &module.mentions {
            let written = mention.path.join("::");
            let place = format!("{}:{}: `{written}`", module.file.display(), mention.line);
            for to in modules_used(krate, from, mention) {
                imports.push(Import {
                    from: from.clone(),
                    to,
                    place: place.clone(),
                });
            }
        }
    }
    imports
}

/// The module that defines what is mentioned, and any that re-export it on the way there.
fn modules_used(krate: &Crate, from: &[String], mention: &Mention) -> Vec<Segments> {
    let mut resolver = Resolver {
        krate,
        open: Vec::new(),
    };
    let Some(found) = resolver.path(from, &mention.path) else {
        return Vec::new();
    };
    let is_variable = found.is_module && !mention.is_use;
    if is_variable {
        return Vec::new();
    }
    let mut used = found.through;
    used.retain(|module| !from.starts_with(module));
    used.push(found.module);
    used
}

struct Found {
    /// The module that was named, or that defines the item.
    module: Segments,
    is_module: bool,
    /// The modules whose `use` led here.
    through: Vec<Segments>,
}

impl Found {
    fn module(module: &[String]) -> Self {
        Self {
            module: module.to_vec(),
            is_module: true,
            through: Vec::new(),
        }
    }

    fn item(module: &[String]) -> Self {
        Self {
            is_module: false,
            ..Self::module(module)
        }
    }
}

struct Resolver<'a> {
    krate: &'a Crate,
    /// The names being looked up, since globs may import each other for ever.
    open: Vec<Segments>,
}

impl Resolver<'_> {
    /// Nothing for what lies outside the crate.
    fn path(&mut self, from: &[String], path: &[String]) -> Option<Found> {
        let mut found = Found::module(from);
        for (index, word) in path.iter().enumerate() {
            let is_last = index + 1 == path.len();
            let mut next = match word.as_str() {
                "crate" => Found::module(&[]),
                "self" => continue,
                "super" => Found::module(found.module.split_last()?.1),
                name => match self.name(&found.module, name, is_last) {
                    Some(next) => next,
                    None if index == 0 => return None,
                    // A macro defines it, or it is a re-export from another crate.
                    None => Found::item(&found.module),
                },
            };
            next.through.append(&mut found.through);
            found = next;
            if !found.is_module {
                break;
            }
        }
        Some(found)
    }

    fn name(&mut self, scope: &[String], name: &str, is_last: bool) -> Option<Found> {
        let full = child_of(scope, name);
        let child = self
            .krate
            .modules
            .contains_key(&full)
            .then(|| Found::module(&full));
        // A function may share its name with a module, but only the module can be followed by `::`.
        if child.is_some() && !is_last || self.open.contains(&full) {
            return child;
        }
        self.open.push(full);
        let found = self
            .defined(scope, name)
            .or_else(|| self.aliased(scope, name));
        let found = found
            .or(child)
            .or_else(|| self.globbed(scope, name, is_last));
        self.open.pop();
        found
    }

    fn defined(&self, scope: &[String], name: &str) -> Option<Found> {
        if self.krate.modules[scope].items.contains(name) {
            return Some(Found::item(scope));
        }
        let home = self.krate.exported_macros.get(name)?;
        scope.is_empty().then(|| Found::item(home))
    }

    fn aliased(&mut self, scope: &[String], name: &str) -> Option<Found> {
        let krate = self.krate;
        let mut found = self.path(scope, krate.modules[scope].aliases.get(name)?)?;
        found.through.push(scope.to_vec());
        Some(found)
    }

    fn globbed(&mut self, scope: &[String], name: &str, is_last: bool) -> Option<Found> {
        let krate = self.krate;
        for glob in &krate.modules[scope].globs {
            if let Some(source) = self.path(scope, glob)
                && source.is_module
                && let Some(mut found) = self.name(&source.module, name, is_last)
            {
                found.through.push(scope.to_vec());
                return Some(found);
            }
        }
        None
    }
}
