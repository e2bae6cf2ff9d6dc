//! `let (a, b) = (x, y);` and `(a, b) = (x, y)` are two statements written as one.

use anyhow::{Context, Result};
use std::path::Path;
use syn::visit::{self, Visit};
use syn::{Expr, ExprAssign, Local, Pat};

pub fn check(file: &Path, source: &str) -> Result<Vec<String>> {
    let file = file.display();
    let parsed = syn::parse_file(source).with_context(|| format!("cannot parse {file}"))?;
    let mut finder = Finder::default();
    finder.visit_file(&parsed);
    let message = |line| format!("{file}:{line}: give each binding a statement of its own");
    Ok(finder.lines.iter().map(message).collect())
}

#[derive(Default)]
struct Finder {
    lines: Vec<usize>,
}

impl Visit<'_> for Finder {
    fn visit_local(&mut self, local: &Local) {
        // With an `else` it is one test of several values.
        if let Some(init) = &local.init
            && init.diverge.is_none()
            && is_tuple_pattern(&local.pat)
            && is_tuple(&init.expr)
        {
            self.lines.push(local.let_token.span.start().line);
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_assign(&mut self, assignment: &ExprAssign) {
        if is_tuple(&assignment.left) && is_tuple(&assignment.right) {
            self.lines.push(assignment.eq_token.span.start().line);
        }
        visit::visit_expr_assign(self, assignment);
    }
}

fn is_tuple_pattern(pattern: &Pat) -> bool {
    match pattern {
        Pat::Type(typed) => is_tuple_pattern(&typed.pat),
        pattern => matches!(pattern, Pat::Tuple(_)),
    }
}

fn is_tuple(expression: &Expr) -> bool {
    matches!(expression, Expr::Tuple(tuple) if tuple.elems.len() > 1)
}
