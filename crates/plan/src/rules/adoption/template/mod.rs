//! The part of Go's text/template that a `pathPattern` needs. Anything else is refused by name when it is parsed.

mod parse;

use crate::base::refusal::Refusal;
use crate::model::{Meta, Pairs};
use crate::refusal;

const LONGEST_TEXT: usize = 8192;

#[derive(Clone, Debug)]
pub struct Template {
    pieces: Vec<Piece>,
    /// Its result may depend on more than names.
    pub reads_labels_or_annotations: bool,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Print(Expression),
    /// `if`, or `with`, which also makes the test's value the dot.
    Choice {
        test: Expression,
        binds: bool,
        then: Vec<Piece>,
        otherwise: Vec<Piece>,
    },
}

#[derive(Clone, Debug)]
enum Expression {
    Literal(String),
    Dot,
    PvName,
    Name,
    Namespace,
    Uid,
    Map(Map),
    /// `.PVC.Labels.key`
    Entry(Map, String),
    Call(Function, Vec<Expression>),
}

#[derive(Clone, Copy, Debug)]
enum Map {
    Labels,
    Annotations,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Index,
    Or,
    And,
    Not,
    Eq,
    Ne,
    Printf,
}

#[derive(Clone, Debug, PartialEq)]
enum Value<'a> {
    Text(String),
    Truth(bool),
    Map(&'a Pairs),
    /// Go would print `<no value>`. It holds the key.
    Absent(&'a str),
}

impl Value<'_> {
    fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::Truth(truth) => *truth,
            Self::Map(pairs) => **pairs != Pairs::default(),
            Self::Absent(_) => false,
        }
    }

    fn into_text(self) -> Result<String, Refusal> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Truth(truth) => Ok(truth.to_string()),
            Self::Map(_) => {
                Err("uses all labels or annotations as text; pick one with index".into())
            }
            Self::Absent(key) => Err(refusal!(
                "needs the label or annotation {key:?}; add it to the claim"
            )),
        }
    }
}

struct Scope<'a> {
    pv_name: &'a str,
    claim: &'a Meta,
    dot: Value<'a>,
}

impl Template {
    /// An error completes "pathPattern ...".
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let reads_labels_or_annotations =
            text.contains(".PVC.Labels") || text.contains(".PVC.Annotations");
        Ok(Self {
            pieces: parse::pieces(text)?,
            reads_labels_or_annotations,
        })
    }

    pub fn expand(&self, pv_name: &str, claim: &Meta) -> Result<String, Refusal> {
        Scope {
            pv_name,
            claim,
            dot: Value::Absent("."),
        }
        .expand(&self.pieces)
    }
}

fn bounded(text: String) -> Result<String, Refusal> {
    if text.len() > LONGEST_TEXT {
        Err("gives too long a path".into())
    } else {
        Ok(text)
    }
}

impl<'a> Scope<'a> {
    fn expand(&self, pieces: &'a [Piece]) -> Result<String, Refusal> {
        let mut text = String::new();
        for piece in pieces {
            let more = match piece {
                Piece::Text(text) => text.clone(),
                Piece::Print(expression) => self.value(expression)?.into_text()?,
                Piece::Choice {
                    test,
                    binds,
                    then,
                    otherwise,
                } => match self.value(test)? {
                    value if !value.is_true() => self.expand(otherwise)?,
                    dot if *binds => Scope { dot, ..*self }.expand(then)?,
                    _ => self.expand(then)?,
                },
            };
            text = bounded(text + &more)?;
        }
        Ok(text)
    }

    fn map(&self, map: Map) -> &'a Pairs {
        match map {
            Map::Labels => &self.claim.labels,
            Map::Annotations => &self.claim.annotations,
        }
    }

    fn value(&self, expression: &'a Expression) -> Result<Value<'a>, Refusal> {
        let text = |text: &str| Value::Text(text.into());
        Ok(match expression {
            Expression::Literal(literal) => text(literal),
            Expression::Dot => self.dot.clone(),
            Expression::PvName => text(self.pv_name),
            Expression::Name => text(&self.claim.key.name),
            Expression::Namespace => text(&self.claim.key.namespace),
            Expression::Uid => text(&self.claim.uid),
            Expression::Map(map) => Value::Map(self.map(*map)),
            Expression::Entry(map, key) => self.map(*map).get(key).map_or(Value::Absent(key), text),
            Expression::Call(function, arguments) => {
                let mut values = Vec::new();
                for argument in arguments {
                    values.push(self.value(argument)?);
                }
                call(*function, &values)?
            }
        })
    }
}

fn call<'a>(function: Function, arguments: &[Value<'a>]) -> Result<Value<'a>, Refusal> {
    Ok(match (function, arguments) {
        (Function::Index, [Value::Map(pairs), Value::Text(key)]) => {
            Value::Text(pairs.get(key).unwrap_or("").into())
        }
        (Function::Or, [earlier @ .., last]) => earlier
            .iter()
            .find(|value| value.is_true())
            .unwrap_or(last)
            .clone(),
        (Function::And, [earlier @ .., last]) => earlier
            .iter()
            .find(|value| !value.is_true())
            .unwrap_or(last)
            .clone(),
        (Function::Not, [value]) => Value::Truth(!value.is_true()),
        (Function::Eq, [first, others @ ..]) => Value::Truth(others.contains(first)),
        (Function::Ne, [one, other]) => Value::Truth(one != other),
        (Function::Printf, [Value::Text(format), values @ ..]) => {
            Value::Text(printf(format, values)?)
        }
        _ => {
            let name = format!("{function:?}").to_lowercase();
            return Err(refusal!("gives {name} arguments of the wrong kind"));
        }
    })
}

fn printf(format: &str, values: &[Value]) -> Result<String, Refusal> {
    let mut values = values.iter();
    let mut text = String::new();
    for part in format.replace("%v", "%s").split("%s") {
        text += part;
        if let Some(value) = values.next() {
            text += &value.clone().into_text()?;
        }
        text = bounded(text)?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn expand(pattern: &str) -> Result<String, Refusal> {
        let claim = r#"{"metadata": {"namespace": "db", "name": "data", "uid": "u1",
            "labels": {"app": "pg"}, "annotations": {"a.io/dir": "{{ .PVName }}"}}}"#;
        Template::parse(pattern)?.expand("pvc-u1", &Meta::of_json(claim).unwrap())
    }

    #[test]
    fn the_usual_forms_expand_as_in_go() {
        for (pattern, path) in [
            (
                "{{ .PVC.Namespace }}/{{.PVC.Name}}/{{ .PVName }}-{{ $.PVC.UID }}",
                "db/data/pvc-u1-u1",
            ),
            ("a {{- /* note */ -}} b {{- .PVC.Labels.app -}} \n", "abpg"),
            (
                r#"{{ index .PVC.Annotations "a.io/dir" }}{{ index .PVC.Labels `none` }}"#,
                "{{ .PVName }}",
            ),
            (
                r#"{{ or (index .PVC.Labels "none") .PVC.Labels.none .PVC.Name }}"#,
                "data",
            ),
            (
                r#"{{ "app" | index .PVC.Labels | printf "%s-%v}}" .PVC.Name }}"#,
                "data-pg}}",
            ),
            (
                r#"{{ if .PVC.Labels.none }}a{{ else if eq .PVC.Name "x" "data" }}b{{ else }}c{{ end }}"#,
                "b",
            ),
            (
                r#"{{ if and (not .PVC.Labels.none) (ne .PVC.Name "x") }}a{{ end }}"#,
                "a",
            ),
            (
                r#"{{ with index .PVC.Labels "app" }}{{ . }}/{{ $.PVC.Name }}{{ else }}{{ .PVName }}{{ end }}"#,
                "pg/data",
            ),
        ] {
            assert_eq!(expand(pattern).as_deref(), Ok(path), "{pattern}");
        }
    }

    #[test]
    fn other_forms_are_refused_by_name() {
        for (pattern, name) in [
            ("{{ range .PVC.Labels }}{{ . }}{{ end }}", "range"),
            ("{{ .PVC.Name | upper }}", "upper"),
            ("{{ $name := .PVC.Name }}", "$name"),
            ("{{ .PVC.namespace }}", "did you mean .PVC.Namespace?"),
            ("{{ .PVC.CreationTimestamp }}", ".PVC.CreationTimestamp"),
            ("${.PVC.namespace}/${.PVC.name}", "${.PVC"),
            (r#"{{ printf "%.8s" .PVName }}"#, "%.8s"),
            (r#"{{ printf "%s/%s" .PVName }}"#, "printf"),
            ("{{ with .PVC.Name }}{{ .PVName }}{{ end }}", "$.PVName"),
            ("{{ .PVC.Labels.none }}", "\"none\"; add it to the claim"),
            ("{{ .PVC.Labels }}", "index"),
            ("{{ if .PVName }}a", "end"),
            ("{{ end }}", "end"),
            ("{{ .PVName", "}}"),
            ("{{ . }}", "with"),
        ] {
            let error = expand(pattern).unwrap_err();
            assert!(error.as_str().contains(name), "{pattern}: {error}");
        }
        assert!(expand(&format!("{{{{ {} }}}}", "(".repeat(100_000))).is_err());
    }

    proptest! {
        #[test]
        fn any_pattern_expands_or_is_refused(
            pattern in r#"(\{\{ ?|\}\}|-|if |else |end|with |or |index |printf |\.PVC\.Name |\.PVC\.Labels|[.()|"`\\é$ ]|%s|/\*|\*/){0,14}"#
        ) {
            match expand(&pattern) {
                Ok(path) => prop_assert!(pattern.contains("{{") || path == pattern),
                Err(error) => prop_assert!(!error.as_str().is_empty()),
            }
        }
    }
}
