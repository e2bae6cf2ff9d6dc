//! Reads a pattern: first into text and actions, then into a tree.

use super::{Expression, Function, Map, Piece};
use crate::base::names::nearest;
use crate::base::refusal::Refusal;
use crate::refusal;

/// It also bounds the depth of the tree, and so of the recursion.
const LONGEST_PATTERN: usize = 1024;
const FIELDS: [&str; 6] = [
    ".PVName",
    ".PVC.Name",
    ".PVC.Namespace",
    ".PVC.UID",
    ".PVC.Labels",
    ".PVC.Annotations",
];
const FUNCTIONS: [(&str, Function); 7] = [
    ("index", Function::Index),
    ("or", Function::Or),
    ("and", Function::And),
    ("not", Function::Not),
    ("eq", Function::Eq),
    ("ne", Function::Ne),
    ("printf", Function::Printf),
];

#[derive(Debug, PartialEq)]
enum Token<'t> {
    Word(&'t str),
    Quoted(String),
    Mark(char),
}

enum Item<'t> {
    Text(&'t str),
    Action(Vec<Token<'t>>),
}

type Items<'t> = std::vec::IntoIter<Item<'t>>;

pub fn pieces(pattern: &str) -> Result<Vec<Piece>, Refusal> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(refusal!(
            "is longer than {LONGEST_PATTERN} bytes; shorten it"
        ));
    }
    if pattern.contains("${.PVC") {
        return Err(
            "uses ${.PVC...}, which is another provisioner's form; write {{ .PVC.Name }} and so on"
                .into(),
        );
    }
    match block(&mut items(pattern)?.into_iter(), false)? {
        (pieces, None) => Ok(pieces),
        _ => Err("has an else or end with no if or with".into()),
    }
}

fn items(mut rest: &str) -> Result<Vec<Item<'_>>, Refusal> {
    let mut items = Vec::new();
    while let Some((text, action)) = rest.split_once("{{") {
        let trimmed = action
            .strip_prefix('-')
            .filter(|action| action.starts_with(char::is_whitespace));
        items.push(Item::Text(if trimmed.is_some() {
            text.trim_end()
        } else {
            text
        }));
        rest = trimmed.unwrap_or(action);
        let comment = rest
            .trim_start()
            .strip_prefix("/*")
            .and_then(|comment| comment.split_once("*/"));
        rest = comment.map_or(rest, |(_, after)| after);
        let tokens = tokens(&mut rest)?;
        if comment.is_none() || !tokens.is_empty() {
            items.push(Item::Action(tokens));
        }
    }
    items.push(Item::Text(rest));
    Ok(items)
}

/// Takes one action, and its closing braces, off `rest`.
fn tokens<'t>(rest: &mut &'t str) -> Result<Vec<Token<'t>>, Refusal> {
    let mut tokens = Vec::new();
    loop {
        let text = rest.trim_start();
        if let Some(after) = text
            .strip_prefix("}}")
            .or(text.strip_prefix("-}}").map(str::trim_start))
        {
            *rest = after;
            return Ok(tokens);
        }
        let (token, after) = match text.chars().next() {
            None | Some('}') => return Err("has a {{ with no }}".into()),
            Some(mark @ ('(' | ')' | '|')) => (Token::Mark(mark), &text[1..]),
            Some(quote @ ('"' | '`')) => match text[1..].split_once(quote) {
                None => return Err(refusal!("has a {quote} that is never closed")),
                Some((inner, _)) if quote == '"' && inner.contains('\\') => {
                    return Err(
                        "has a \\ in a string, which is not supported; use `back quotes`".into(),
                    );
                }
                Some((inner, after)) => (Token::Quoted(inner.into()), after),
            },
            Some(_) => {
                let end = text.find(|next: char| next.is_whitespace() || "()|}\"`".contains(next));
                let (word, after) = text.split_at(end.unwrap_or(text.len()));
                (Token::Word(word), after)
            }
        };
        tokens.push(token);
        *rest = after;
    }
}

/// The pieces up to an `else` or `end`, and that action. Inside a `with`, the dot is `bound` to its value.
fn block<'t>(
    items: &mut Items<'t>,
    bound: bool,
) -> Result<(Vec<Piece>, Option<Vec<Token<'t>>>), Refusal> {
    let mut pieces = Vec::new();
    while let Some(item) = items.next() {
        pieces.push(match item {
            Item::Text(text) => Piece::Text(text.into()),
            Item::Action(tokens) => match &tokens[..] {
                [Token::Word("else" | "end"), ..] => return Ok((pieces, Some(tokens))),
                [Token::Word(keyword @ ("if" | "with")), test @ ..] => {
                    choice(keyword, test, items, bound)?
                }
                _ => Piece::Print(whole_pipeline(&tokens, bound)?),
            },
        });
    }
    Ok((pieces, None))
}

fn choice(keyword: &str, test: &[Token], items: &mut Items, bound: bool) -> Result<Piece, Refusal> {
    let test = whole_pipeline(test, bound)?;
    let binds = keyword == "with";
    let unended = || refusal!("has {keyword} with no plain end");
    let (then, closing) = block(items, bound || binds)?;
    let otherwise = match &closing.unwrap_or_default()[..] {
        [Token::Word("end")] => Vec::new(),
        [
            Token::Word("else"),
            Token::Word(next @ ("if" | "with")),
            test @ ..,
        ] => {
            vec![choice(next, test, items, bound)?]
        }
        [Token::Word("else")] => match block(items, bound)? {
            (pieces, Some(closing)) if closing == [Token::Word("end")] => pieces,
            _ => return Err(unended()),
        },
        _ => return Err(unended()),
    };
    Ok(Piece::Choice {
        test,
        binds,
        then,
        otherwise,
    })
}

fn whole_pipeline(mut tokens: &[Token], bound: bool) -> Result<Expression, Refusal> {
    let expression = pipeline(&mut tokens, bound)?;
    if tokens.is_empty() {
        Ok(expression)
    } else {
        Err("has a ) with no (".into())
    }
}

/// Each command's value is the last argument of the next.
fn pipeline(tokens: &mut &[Token], bound: bool) -> Result<Expression, Refusal> {
    let mut value = command(tokens, None, bound)?;
    while let [Token::Mark('|'), rest @ ..] = *tokens {
        *tokens = rest;
        value = command(tokens, Some(value), bound)?;
    }
    Ok(value)
}

fn command(
    tokens: &mut &[Token],
    piped: Option<Expression>,
    bound: bool,
) -> Result<Expression, Refusal> {
    let function = FUNCTIONS
        .iter()
        .find(|(name, _)| tokens.first() == Some(&Token::Word(name)));
    if function.is_some() {
        *tokens = &tokens[1..];
    }
    let mut arguments = Vec::new();
    while let Some((token, rest)) = tokens.split_first()
        && !matches!(token, Token::Mark(')' | '|'))
    {
        *tokens = rest;
        arguments.push(match token {
            Token::Word(word) => field(word, bound)?,
            Token::Quoted(text) => Expression::Literal(text.clone()),
            Token::Mark(_) => {
                let inner = pipeline(tokens, bound)?;
                *tokens = tokens
                    .strip_prefix(&[Token::Mark(')')])
                    .ok_or("has a ( with no )")?;
                inner
            }
        });
    }
    arguments.extend(piped);
    let Some(&(name, function)) = function else {
        return match arguments.pop() {
            Some(only) if arguments.is_empty() => Ok(only),
            _ => Err("has an action that is not one value".into()),
        };
    };
    let fits = match (function, &arguments[..]) {
        (Function::Printf, [Expression::Literal(format), values @ ..]) => {
            let verbs = format.matches("%s").count() + format.matches("%v").count();
            if verbs != format.matches('%').count() {
                return Err(refusal!(
                    "uses the printf format {format:?}; only %s and %v are supported"
                ));
            }
            verbs == values.len()
        }
        (Function::Printf, _) => false,
        (Function::Not, _) => arguments.len() == 1,
        (Function::Index | Function::Ne, _) => arguments.len() == 2,
        (Function::Eq, _) => arguments.len() >= 2,
        (Function::Or | Function::And, _) => !arguments.is_empty(),
    };
    if fits {
        Ok(Expression::Call(function, arguments))
    } else {
        Err(refusal!("gives {name} the wrong arguments"))
    }
}

fn field(word: &str, bound: bool) -> Result<Expression, Refusal> {
    let path = word
        .strip_prefix('$')
        .filter(|path| path.starts_with(".P"))
        .unwrap_or(word);
    let is_key = |key: &str| {
        !key.is_empty()
            && key
                .chars()
                .all(|next| next.is_alphanumeric() || next == '_')
    };
    let map = |name: &str| {
        if name == "Labels" {
            Map::Labels
        } else {
            Map::Annotations
        }
    };
    Ok(match path.split('.').collect::<Vec<_>>()[..] {
        ["", ""] if bound => Expression::Dot,
        ["", ""] => return Err("uses the dot outside a with".into()),
        ["", ..] if bound && path == word => {
            return Err(refusal!(
                "uses {word} inside a with; start from $, as in $.PVName"
            ));
        }
        ["", "PVName"] => Expression::PvName,
        ["", "PVC", "Name"] => Expression::Name,
        ["", "PVC", "Namespace"] => Expression::Namespace,
        ["", "PVC", "UID"] => Expression::Uid,
        ["", "PVC", name @ ("Labels" | "Annotations")] => Expression::Map(map(name)),
        ["", "PVC", name @ ("Labels" | "Annotations"), key] if is_key(key) => {
            Expression::Entry(map(name), key.into())
        }
        ["", "PVC", name @ ("Labels" | "Annotations"), ..] => {
            return Err(refusal!(
                "uses {word}, which is not a field; write index .PVC.{name} \"key\""
            ));
        }
        ["", ..] => {
            let remedy = nearest(path, &FIELDS).map(|meant| format!("did you mean {meant}?"));
            let remedy = remedy.unwrap_or_else(|| format!("use {}", FIELDS.join(", ")));
            return Err(refusal!("uses {word}, which is not supported; {remedy}"));
        }
        _ => {
            let known = FUNCTIONS.map(|(name, _)| name).join(", ");
            return Err(refusal!(
                "uses {word}, which is not supported; use fields, if, with, {known}"
            ));
        }
    })
}
