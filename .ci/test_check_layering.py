"""Shows each rule of check_layering.py failing on a small workspace."""

import tempfile
import unittest
from pathlib import Path

from check_layering import check_workspace

MANIFEST = '[workspace]\nmembers = ["."]\n[package]\nname = "ringcall-io"\n'


def check_sources(sources: dict[str, str], dependencies: str = "") -> list[str]:
    """Checks a crate whose files under src/ are `sources`."""
    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory)
        (workspace / "Cargo.toml").write_text(MANIFEST + dependencies)
        for name, source in sources.items():
            file = workspace / "src" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        return check_workspace(workspace)


def check_grouped(source_of_b: str) -> list[str]:
    """Checks a crate with the groups (a), (b, c) and (d)."""
    root = "mod a;\n\nmod b;\n/// Text.\npub mod c;\n\nmod d;\n"
    return check_sources({"lib.rs": root, "a.rs": "", "b.rs": source_of_b, "c.rs": "", "d.rs": ""})


class LayeringTest(unittest.TestCase):
    def assert_violations(self, messages: list[str], text: str, *locations: str) -> None:
        self.assertEqual([message.split(": ")[0] for message in messages], list(locations))
        for message in messages:
            self.assertIn(text, message)

    def test_import_from_earlier_group_passes(self) -> None:
        self.assertEqual(check_grouped("use crate::a::A;"), [])

    def test_import_from_same_group_fails(self) -> None:
        self.assert_violations(check_grouped("\nuse super::c::C;"), "the same", "src/b.rs:2")

    def test_import_from_later_group_fails_in_every_syntax(self) -> None:
        for source in [
            "use crate::d::D;",
            "pub(crate) use crate::{a::A, d::{self as other}};",
            "use super::d::*;",
            "fn f<'a>(_: &'a u8) { g('\"', crate::d::h::<u8>(), '\"') }",
            "fn f() { use crate::d::D; }",
            "fn f() -> impl Sized + use<> { self::super::d::D }",
            "mod inline { type T = super::super::d::D; }",
            "use crate as root; type T = root::d::D;",
            "#[cfg(test)] use crate::{c::C}; #[cfg(not(test))] use crate::d::D;",
        ]:
            with self.subTest(source):
                self.assert_violations(check_grouped(source), "a later", "src/b.rs:1")

    def test_comments_literals_and_test_code_are_ignored(self) -> None:
        source = """
            // crate::d::D
            /* /* nested */ crate::d::D */
            const A: &str = "\\" crate::d::D";
            const B: &str = r#"" crate::d::D"#;
            fn f() { quote! { crate::d::D } }
            #[cfg(test)]
            mod tests { use crate::d::D; }
            #[cfg(all(test, unix))]
            mod more_tests;
        """
        self.assertEqual(check_grouped(source), [])

    def test_cycle_through_nested_modules_fails(self) -> None:
        sources = {
            "lib.rs": "mod a;\nmod b;\nmod c;",
            "a/mod.rs": "mod inner;",
            "a/inner.rs": "use crate::b::B;",
            "b.rs": "use crate::c::C;",
            "c.rs": "",
        }
        self.assertEqual(check_sources(sources), [])
        messages = check_sources(sources | {"c.rs": "use crate::a::A;"})
        self.assert_violations(messages, "cycle", "src/a/inner.rs:1", "src/b.rs:1", "src/c.rs:1")

    def test_cycle_with_parent_items_fails(self) -> None:
        child = {"a.rs": "use super::Parent;"}
        reexport = "mod a;\npub use a::A;\n"
        self.assertEqual(check_sources(child | {"lib.rs": reexport + "struct Parent;"}), [])
        for root in [reexport + "struct Parent(A);", "mod a;\nstruct Parent(a::A);"]:
            messages = check_sources(child | {"lib.rs": root})
            self.assert_violations(messages, "cycle", "src/a.rs:1", "src/lib.rs:2")

    def test_import_through_ancestor_reexport_fails(self) -> None:
        for reexport, path in [("a::A", "crate::A"), ("a::*", "super::A"), ("a::A", "super::*")]:
            root = f"mod a;\nmod b;\npub use {reexport};"
            messages = check_sources({"lib.rs": root, "a.rs": "", "b.rs": f"use {path};"})
            self.assert_violations(messages, "re-export", "src/b.rs:1")

    def test_import_through_sibling_reexport_passes(self) -> None:
        sources = {
            "lib.rs": "mod a;\n\nmod b;",
            "a.rs": "mod inner;\npub use inner::A;",
            "a/inner.rs": "",
            "b.rs": "use crate::a::A;",
        }
        self.assertEqual(check_sources(sources), [])

    def test_seventeenth_module_fails(self) -> None:
        files = {f"m{index}.rs": "" for index in range(17)}
        lines = [f"mod m{index};\n" for index in range(17)]
        self.assertEqual(check_sources(files | {"lib.rs": "".join(lines[:16])}), [])
        messages = check_sources(files | {"lib.rs": "".join(lines)})
        self.assert_violations(messages, "17 modules", "src/lib.rs:17")

    def test_dependency_on_later_crate_fails(self) -> None:
        allowed = '[dependencies]\nringcall-proto = "1"\n[dev-dependencies]\nringcall = "1"\n'
        self.assertEqual(check_sources({}, allowed), [])
        for dependencies in [
            "[dependencies]\nringcall.workspace = true",
            '[build-dependencies]\nother = { package = "ringcall-loadgen" }',
            "[target.'cfg(unix)'.dependencies]\nringcall = '1'",
        ]:
            self.assert_violations(check_sources({}, dependencies), "depends on", "Cargo.toml:6")


if __name__ == "__main__":
    unittest.main()
