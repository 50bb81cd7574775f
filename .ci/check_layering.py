#!/usr/bin/env python3
"""Checks the imports of a Cargo workspace against its layering rules.

Usage: .ci/check_layering.py [WORKSPACE_DIRECTORY]

1. Where a directory declares its modules in several groups, separated by blank lines, a module
   imports only from earlier groups.
2. The modules of a directory, and the items of their parent file, form no import cycle.
3. No module imports an item through a re-export of one of its ancestors.
4. A directory has at most MAX_MODULE_COUNT modules.
5. A crate of CRATE_ORDER depends on no later one, except as a dev-dependency.

An import is a `use` tree or an inline path. Comments, literals, `#[cfg(test)]` items and the code
that a `quote!` emits are ignored. An inline module counts as part of the file that contains it.
"""

import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

CRATE_ORDER = ["ringcall-proto", "ringcall-io", "ringcall", "ringcall-loadgen"]
MAX_MODULE_COUNT = 16
QUOTING_MACROS = {"quote", "quote_spanned", "parse_quote"}
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}

TOKEN_PATTERN = re.compile(
    r"""(?P<ignored>\s+|//[^\n]*)
      | (?P<comment>/\*)
      | (?P<literal>[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*"
                    | '(?:\\.[^']*|[^'\\])')
      | (?:r\#)?\w+ | :: | .""",
    re.DOTALL | re.VERBOSE,
)
COMMENT_DELIMITER_PATTERN = re.compile(r"/\*|\*/")


@dataclass
class Token:
    """A token. The `children` of an opening bracket are the tokens up to its closing bracket."""

    text: str
    line: int
    children: list["Token"] = field(default_factory=list)


@dataclass
class Import:
    """One leaf of a `use` tree, or an inline path, whose `bound_name` is None."""

    segments: list[str]
    line: int
    bound_name: str | None = None
    is_public: bool = False


@dataclass(eq=False)
class Module:
    name: str
    file: Path
    # Where the files of its child modules are.
    directory: Path
    parent: "Module | None" = None
    # The line of its `mod` declaration, and the index of that declaration's group.
    line: int = 1
    group_index: int = 0
    children: dict[str, "Module"] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    defined_names: set[str] = field(default_factory=set)
    # The identifiers in its code, outside `use` and `mod` declarations.
    used_names: set[str] = field(default_factory=set)

    def list_ancestors(self) -> list["Module"]:
        """Returns the modules from the crate root down to this one, inclusive."""
        return [*(self.parent.list_ancestors() if self.parent else []), self]

    def list_enclosing_files(self) -> list["Module"]:
        """Returns `list_ancestors` without the inline modules."""
        ancestors = self.list_ancestors()
        return [each for each in ancestors if not each.parent or each.parent.file != each.file]

    def list_child_files(self) -> list["Module"]:
        return [child for child in self.children.values() if child.file != self.file]

    def walk_tree(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk_tree()

    def find_import(self, name: str) -> Import | None:
        return next((each for each in self.imports if each.bound_name == name), None)


@dataclass(frozen=True, order=True)
class Violation:
    file: Path
    line: int
    message: str


def tokenize_source(source: str) -> list[Token]:
    stack: list[list[Token]] = [[]]
    offset = 0
    line = 1
    while match := TOKEN_PATTERN.match(source, offset):
        end = match.end()
        text = match.group()
        if match["comment"]:
            end = find_comment_end(source, offset)
        elif text in (")", "]", "}"):
            stack.pop()
        elif not match["ignored"]:
            token = Token(text.removeprefix("r#"), line)
            stack[-1].append(token)
            if text in ("(", "[", "{"):
                stack.append(token.children)
        line += source.count("\n", offset, end)
        offset = end
    return stack[0]


def find_comment_end(source: str, start: int) -> int:
    """Returns the offset after the block comment at `start`. Block comments nest."""
    depth = 0
    for delimiter in COMMENT_DELIMITER_PATTERN.finditer(source, start):
        depth += 1 if delimiter.group() == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return len(source)


def get_text(tokens: list[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def find_token(tokens: list[Token], start: int, *texts: str) -> int:
    indices = range(start, len(tokens))
    return next((index for index in indices if tokens[index].text in texts), len(tokens))


def requires_test(predicate: list[Token]) -> bool:
    """Returns whether a `cfg` predicate is `test`, or `all(..)` with `test` as an operand."""
    if get_text(predicate, 0) == "all":
        return any(token.text == "test" for token in predicate[1].children)
    return get_text(predicate, 0) == "test"


def parse_use_tree(tokens: list[Token], prefix: list[str], is_public: bool) -> Iterator[Import]:
    """Yields the leaves of the comma-separated `use` trees in `tokens`."""
    start = 0
    while start < len(tokens):
        end = find_token(tokens, start, ",")
        tree = tokens[start:end]
        start = end + 1
        path = tree[: find_token(tree, 0, "as", "{")]
        # A leading `::` is kept as a segment, so that the path resolves to another crate.
        segments = prefix + [each.text for each in path if each.text != "::" or each is path[0]]
        if tree[-1].text == "{":
            yield from parse_use_tree(tree[-1].children, segments, is_public)
            continue
        if segments[-1] == "self" and prefix:
            segments.pop()
        bound_name = tree[-1].text if len(path) < len(tree) else segments[-1]
        yield Import(segments, tree[0].line, bound_name, is_public)


def parse_tokens(module: Module, tokens: list[Token], is_top_level: bool) -> None:
    """Adds the imports, names and child modules in `tokens` to `module`."""
    index = 0
    while index < len(tokens):
        token = tokens[index]
        next_text = get_text(tokens, index + 1)
        if token.text == "#" and next_text == "[":
            attribute = tokens[index + 1].children
            is_test = get_text(attribute, 0) == "cfg" and requires_test(attribute[1].children)
            index += 1
            if is_test:
                # Below the top level the attribute can be on a field or a match arm.
                terminators = (";", "{") if is_top_level else (";", "{", ",")
                index = find_token(tokens, index, *terminators)
        elif token.text == "pub" and next_text == "(":
            index += 1
        elif token.text in QUOTING_MACROS and next_text == "!":
            index += 2
        elif token.text == "use" and next_text != "<":
            is_public = "pub" in (get_text(tokens, index - 1), get_text(tokens, index - 2))
            end = find_token(tokens, index, ";")
            module.imports += parse_use_tree(tokens[index + 1 : end], [], is_public)
            index = end
        elif token.text == "mod" and get_text(tokens, index + 2) in (";", "{"):
            parse_child_module(module, tokens[index + 1], tokens[index + 2])
            index += 2
        elif token.text.isidentifier():
            if is_top_level and token.text in ITEM_KEYWORDS:
                module.defined_names.add(next_text)
            module.used_names.add(token.text)
            # A `$crate` path is resolved where the macro is expanded.
            is_relative = get_text(tokens, index - 1) not in ("$", "::")
            segments = [token.text]
            while get_text(tokens, index + 1) == "::" and get_text(tokens, index + 2) != "<":
                index += 2
                segments.append(get_text(tokens, index))
            if is_relative and len(segments) > 1:
                module.imports.append(Import(segments, token.line))
        else:
            parse_tokens(module, token.children, is_top_level=False)
        index += 1


def parse_child_module(parent: Module, name: Token, body: Token) -> None:
    child = Module(name.text, parent.file, parent.directory / name.text, parent, name.line)
    if body.text == "{":
        parse_tokens(child, body.children, is_top_level=True)
    else:
        if siblings := parent.list_child_files():
            lines = parent.file.read_text().split("\n")[siblings[-1].line : child.line]
            starts_group = any(not line.strip() for line in lines)
            child.group_index = siblings[-1].group_index + starts_group
        file = child.directory.with_suffix(".rs")
        child.file = file if file.exists() else child.directory / "mod.rs"
        parse_file(child)
    parent.children[child.name] = child


def parse_file(module: Module) -> None:
    parse_tokens(module, tokenize_source(module.file.read_text()), is_top_level=True)


def resolve_path(source: Module, path: Import) -> tuple[Module, str | None] | None:
    """Returns the last module on `path` and the name after it, or None for another crate's path."""
    segments = path.segments
    alias = source.find_import(segments[0])
    if alias and segments[0] not in source.children and alias.segments[0] != segments[0]:
        # The `use` of an item is checked by itself, so only the alias of a module is expanded.
        resolved = resolve_path(source, alias)
        if not resolved or resolved[1]:
            return None
        module = resolved[0]
        segments = segments[1:]
    elif segments[0] in ("crate", "self", "super", *source.children):
        module = source
    else:
        return None
    for segment in segments:
        if segment == "crate":
            module = module.list_ancestors()[0]
        elif segment == "super":
            module = module.parent or module
        elif segment in module.children:
            module = module.children[segment]
        elif segment != "self":
            return module, segment
    return module, None


def is_reexport(module: Module, name: str) -> bool:
    """Returns whether `name`, which may be `*`, refers to something that `module` imports."""
    if name == "*":
        return any(each.bound_name for each in module.imports)
    is_imported = module.find_import(name) or module.find_import("*")
    return bool(is_imported) and name not in module.defined_names


def check_crate(root: Module) -> Iterator[Violation]:
    # For each directory's parent module, the first import for each (importer, imported) pair.
    edges: dict[Module, dict[tuple[Module, Module], tuple[Path, int]]] = defaultdict(dict)
    for source in root.walk_tree():
        children = source.list_child_files()
        if len(children) > MAX_MODULE_COUNT:
            message = f"{len(children)} modules in one directory; the limit is {MAX_MODULE_COUNT}"
            yield Violation(source.file, children[MAX_MODULE_COUNT].line, message)

        for path in source.imports:
            resolved = resolve_path(source, path)
            if not resolved or resolved[0].file == source.file:
                continue
            target, name = resolved
            path_text = "::".join(path.segments)
            if target in source.list_ancestors():
                if name is None:
                    continue
                if is_reexport(target, name):
                    message = f"`{path_text}` is an ancestor's re-export; use the defining module"
                    yield Violation(source.file, path.line, message)
                    continue

            parent, importer, imported = find_common_directory(source, target)
            if importer is parent and path.is_public and path.bound_name not in source.used_names:
                # A re-export alone does not make the parent's items depend on the child.
                continue
            has_groups = any(child.group_index for child in parent.list_child_files())
            is_between_siblings = parent not in (importer, imported)
            if has_groups and is_between_siblings and imported.group_index >= importer.group_index:
                relation = "the same" if imported.group_index == importer.group_index else "a later"
                message = (
                    f"`{importer.name}` imports `{path_text}`, "
                    f"but `{imported.name}` is in {relation} `mod` group"
                )
                yield Violation(source.file, path.line, message)
            edges[parent].setdefault((importer, imported), (source.file, path.line))

    for parent, directory_edges in edges.items():
        yield from check_cycles(parent, directory_edges)


def find_common_directory(source: Module, target: Module) -> tuple[Module, Module, Module]:
    """Returns the innermost file module that contains both, and its child that contains each.

    The common module stands in for the child where `source` or `target` is in its own file.
    """
    source_files = source.list_enclosing_files()
    target_files = target.list_enclosing_files()
    depth = sum(each in target_files for each in source_files)
    return source_files[depth - 1], source_files[: depth + 1][-1], target_files[: depth + 1][-1]


def check_cycles(
    parent: Module, edges: dict[tuple[Module, Module], tuple[Path, int]]
) -> Iterator[Violation]:
    """Reports each import of a cycle, and repeats without those imports until none is left."""
    while True:
        sorter: TopologicalSorter[Module] = TopologicalSorter()
        for importer, imported in edges:
            sorter.add(imported, importer)
        try:
            sorter.prepare()
            return
        except CycleError as error:
            cycle: list[Module] = error.args[1]
        names = " -> ".join(each.file.name if each is parent else each.name for each in cycle)
        for edge in pairwise(cycle):
            yield Violation(*edges.pop(edge), f"import cycle: {names}")


def check_dependencies(manifest_file: Path) -> Iterator[Violation]:
    text = manifest_file.read_text()
    manifest = tomllib.loads(text)
    package = manifest["package"]["name"]
    if package not in CRATE_ORDER:
        return
    later_packages = CRATE_ORDER[CRATE_ORDER.index(package) + 1 :]
    for table in [manifest, *manifest.get("target", {}).values()]:
        for kind in ("dependencies", "build-dependencies"):
            for key, value in table.get(kind, {}).items():
                dependency = value.get("package", key) if isinstance(value, dict) else key
                if dependency in later_packages:
                    pattern = rf"(?ms)[\[.]{kind}(\].*?^|\.){re.escape(key)}[ .=\]]"
                    match = re.search(pattern, text)
                    line = text.count("\n", 0, match.end() if match else 0) + 1
                    order = " <- ".join(CRATE_ORDER)
                    message = f"{package} depends on {dependency}, against the order {order}"
                    yield Violation(manifest_file, line, message)


def check_workspace(workspace: Path) -> list[str]:
    """Returns one `file:line: message` for each violation."""
    violations: set[Violation] = set()
    for member in tomllib.loads((workspace / "Cargo.toml").read_text())["workspace"]["members"]:
        violations.update(check_dependencies(workspace / member / "Cargo.toml"))
        for pattern in ("src/lib.rs", "src/main.rs", "src/bin/*.rs", "src/bin/*/main.rs"):
            for file in (workspace / member).glob(pattern):
                root = Module("crate", file, file.parent)
                parse_file(root)
                violations.update(check_crate(root))
    return [
        f"{each.file.relative_to(workspace)}:{each.line}: {each.message}"
        for each in sorted(violations)
    ]


def main() -> int:
    workspace = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    messages = check_workspace(workspace)
    for message in messages:
        print(message)
    return 1 if messages else 0


if __name__ == "__main__":
    sys.exit(main())
