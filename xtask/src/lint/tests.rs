use super::*;

const TABLE: &[Layers] = &[Layers {
    package: "layered",
    module: "",
    order: "low < planners < top, side",
    forbidden: &[("top", "planners")],
    independent: &["planners"],
}];

fn problems_in(package: &str, source: &str) -> String {
    let read = |_: &Path| Some(source.to_owned());
    let krate = Crate::load(Path::new("lib.rs"), &read).unwrap();
    check_imports(&krate, Path::new(package), TABLE).join("\n")
}

/// The problems of a crate in layers, with this code added to one of its modules.
fn layered(module: &str, code: &str) -> String {
    let source = "
        pub use side::{High, High as Renamed, inner::*};
        mod low { pub struct Low; /*low*/ }
        mod planners { pub fn all() {} mod a { pub struct A; /*a*/ } mod b { pub struct B; } }
        mod top { /*top*/ }
        mod side { pub struct High; pub mod inner { pub fn deep() {} } #[macro_export] macro_rules! shout { () => {} } }";
    problems_in("layered", &source.replace(&format!("/*{module}*/"), code))
}

#[test]
fn an_import_of_a_higher_layer_is_found_however_it_is_written() {
    for code in [
        "use crate::side::High;",
        "use crate::{side::{self}};",
        "use super::side::*;",
        "use crate::High;",
        "use crate::Renamed;",
        "use crate::deep;",
        "use super::*; fn f(_: High) {}",
        "use crate as root; fn f(_: root::High) {}",
        "fn f() { use crate::High; }",
        "fn f() -> Vec<crate::High> {}",
        "fn f() { crate::High::new(); }",
        "fn f() { vec![(1, crate::side::High)]; }",
        "fn f() { crate::shout!(); }",
        "mod nested { use super::super::High; }",
    ] {
        let found = layered("low", code);
        assert!(found.starts_with("lib.rs:3: "), "{code}: {found}");
        assert!(
            found.contains("`low` imports `side`, which is a higher layer"),
            "{code}: {found}"
        );
    }
}

#[test]
fn what_imports_no_higher_layer_passes() {
    for (module, code) in [
        ("top", "use crate::low::Low; use crate::High;"),
        ("a", "use crate::low::Low; use super::all;"),
        ("low", "use std::side::High; fn f(_: High) {}"),
        (
            "low",
            "use super::*; struct High; fn f(side: High) -> High { side }",
        ),
        ("low", "#[cfg(test)] mod tests { use crate::High; }"),
        (
            "low",
            "/// See [`crate::High`].\nfn f() { \"crate::High\"; }",
        ),
    ] {
        assert_eq!(layered(module, code), "", "{code}");
    }
}

#[test]
fn planners_stay_apart_from_each_other_and_from_what_may_not_use_them() {
    assert!(layered("a", "use super::b::B;").contains("`a` imports `b`"));
    assert!(
        layered("top", "use crate::planners::all;").contains("`top` may not import `planners`")
    );
}

#[test]
fn the_table_and_the_tree_must_agree() {
    let found = problems_in(
        "layered",
        "mod low {} mod planners {} mod top {} mod stray {}",
    );
    assert!(found.contains("`stray` is in no layer"), "{found}");
    assert!(found.contains("the layer `side` has no module"), "{found}");
}

#[test]
fn a_circle_is_reported_once_at_any_depth() {
    let source = "mod outer {
        pub use c::C;
        mod a { pub struct A; mod deep { use crate::outer::b::B; } }
        mod b { pub struct B; use super::C; }
        mod c { pub struct C; use super::a::A; }
    }";
    let expected = "import circle: outer::a -> outer::b -> outer::c -> outer::a
    lib.rs:3: `crate::outer::b::B`
    lib.rs:4: `super::C`
    lib.rs:5: `super::a::A`";
    assert_eq!(problems_in("plain", source), expected);
    assert_eq!(
        problems_in("plain", &source.replace("use super::C;", "")),
        ""
    );
}

#[test]
fn a_parent_and_its_child_may_use_each_other() {
    let source = "pub use a::*; struct Shared(a::A); mod a { pub use super::*; pub struct A(Shared, Unknown); }";
    assert_eq!(problems_in("plain", source), "");
}

#[test]
fn modules_are_read_from_both_kinds_of_file() {
    let read = |file: &Path| match file.to_str()? {
        "src/lib.rs" => Some("mod a; mod b;".into()),
        "src/a.rs" => Some("mod inner;".into()),
        "src/a/inner.rs" => Some("use crate::b;".into()),
        "src/b/mod.rs" => Some("use crate::a;".into()),
        _ => None,
    };
    let krate = Crate::load(Path::new("src/lib.rs"), &read).unwrap();
    let found = check_imports(&krate, Path::new("plain"), TABLE);
    assert_eq!(
        found,
        [
            "import circle: a -> b -> a\n    src/a/inner.rs:1: `crate::b`\n    src/b/mod.rs:1: `crate::a`"
        ]
    );
}

#[test]
fn only_packed_bindings_are_refused() {
    for (statement, expected) in [
        ("let (a, b) = (x, y);", 1),
        ("let (mut a, b): (u8, u8) = (x, y);", 1),
        ("(s.a, s.b) = (x, y);", 1),
        ("edit(|s| (s.a, s.b) = (x, y));", 1),
        ("let (a, b) = split(x);", 0),
        ("let pair = (x, y);", 0),
        ("(a, b) = split(x);", 0),
        ("let (Some(a), Some(b)) = (x, y) else { return };", 0),
    ] {
        let found = packed::check(Path::new("f.rs"), &format!("fn f() {{ {statement} }}")).unwrap();
        assert_eq!(found.len(), expected, "{statement}");
    }
}
