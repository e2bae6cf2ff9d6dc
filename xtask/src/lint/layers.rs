//! The children of a module stand in an order, and imports point down it.

use super::imports::Import;
use super::modules::Crate;
use std::collections::BTreeSet;

pub struct Layers {
    pub package: &'static str,
    /// The module whose children are in layers, or "" for the crate's root.
    pub module: &'static str,
    /// Lowest first: `a < b < c, d`.
    pub order: &'static str,
    /// The first may not import the second, although that is lower.
    pub forbidden: &'static [(&'static str, &'static str)],
    /// Layers whose own children may not import each other.
    pub independent: &'static [&'static str],
}

impl Layers {
    pub fn check(&self, krate: &Crate, imports: &[Import]) -> Vec<String> {
        let mut problems = self.check_table(krate);
        let mut reported = BTreeSet::new();
        for import in imports {
            // Each later use of an imported name would only repeat the message.
            if let Some(breach) = self.breach(import)
                && reported.insert((&import.from, &import.to))
            {
                problems.push(format!("{}: {breach}", import.place));
            }
        }
        problems
    }

    /// A module that the table does not know would escape every rule.
    fn check_table(&self, krate: &Crate) -> Vec<String> {
        let mut problems = Vec::new();
        let mut absent: BTreeSet<&str> = self.order.split(['<', ',']).map(str::trim).collect();
        for (path, module) in &krate.modules {
            if let Some([name]) = self.inside(path)
                && !absent.remove(name.as_str())
            {
                problems.push(format!(
                    "{}: `{name}` is in no layer of {}",
                    module.file.display(),
                    self.order
                ));
            }
        }
        for name in absent {
            problems.push(format!(
                "{}: the layer `{name}` has no module",
                self.package
            ));
        }
        problems
    }

    fn breach(&self, import: &Import) -> Option<String> {
        let (from, from_rest) = self.inside(&import.from)?.split_first()?;
        let (to, to_rest) = self.inside(&import.to)?.split_first()?;
        if self.rank(from)? < self.rank(to)? {
            return Some(format!("`{from}` imports `{to}`, which is a higher layer"));
        }
        if self.forbidden.contains(&(from, to)) {
            return Some(format!("`{from}` may not import `{to}`"));
        }
        let importer = from_rest.first()?;
        let imported = to_rest.first()?;
        let must_be_apart = from == to && self.independent.contains(&from.as_str());
        (must_be_apart && importer != imported)
            .then(|| format!("`{importer}` imports `{imported}`, but {from} must be independent"))
    }

    /// The part of a path that lies below the layered module.
    fn inside<'a>(&self, path: &'a [String]) -> Option<&'a [String]> {
        let prefix: Vec<String> = self
            .module
            .split_terminator("::")
            .map(String::from)
            .collect();
        path.strip_prefix(prefix.as_slice())
    }

    fn rank(&self, name: &str) -> Option<usize> {
        let holds = |layer: &str| layer.split(',').any(|member| member.trim() == name);
        self.order.split('<').position(holds)
    }
}
