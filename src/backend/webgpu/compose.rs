//! The one mechanism by which WGSL files share pieces.
//!
//! | Line | Meaning |
//! |---|---|
//! | `#include piece [name]` | The text of `wgsl/shared/piece.wgsl`, with `name` for `$T` |
//! | `#if A`, `#elif !A && B`, `#else`, `#end` | Text kept by the launch's flags. A flag that the launch has not set is an error |
//! | `#for i in N`, `#for T in a b c`, `#end` | Text repeated with 0 to N - 1, or each word, for `$i` |
//! | `#second piece...` | Those pieces once more, with `second_` before the names that they declare, and before those constants that the launch also has so named |
//!
//! A `var<storage>` line gets the next binding of group 0.

use crate::base::Result;
use crate::gpu::Access;
use crate::{bail, ensure, error};

macro_rules! pieces {
    ($($name:literal),* $(,)?) => { &[$(($name, super::sources::wgsl!("shared/", $name))),*] };
}

const PIECES: &[(&str, &str)] = pieces![
    "activation",
    "attention",
    "deliver_rows",
    "deliver_tile",
    "elements",
    "epilogue",
    "gguf_blocks",
    "head_norm",
    "head_pairs",
    "heads",
    "input",
    "integer_sums",
    "key_range",
    "outer_product",
    "output",
    "output_bits",
    "own_heads",
    "packed",
    "pages",
    "quantize",
    "reduce",
    "rotation",
    "round_block",
    "rounded",
    "row_pairs",
    "row_runs",
    "row_table",
    "sampler",
    "team_sums",
    "tile_output",
    "vector",
    "walk",
    "weights",
];

pub(super) const SECOND: &str = "second_";

/// WGSL with no directive left.
#[derive(Default)]
pub struct Composed {
    /// The `enable` and `diagnostic` lines, which must open a shader.
    pub preamble: String,
    pub code: String,
    /// The storage variables, which take bindings 1 and up.
    pub storage: Vec<(String, Access)>,
}

/// Expands `source`. `constant` gives the value of a flag (0 or 1) or a count.
pub fn compose(source: &str, constant: &dyn Fn(&str) -> Option<u32>) -> Result<Composed> {
    let mut composer = Composer { constant, composed: Composed::default() };
    composer.expand(source)?;
    Ok(composer.composed)
}

struct Composer<'a> {
    constant: &'a dyn Fn(&str) -> Option<u32>,
    composed: Composed,
}

/// A directive's line, and the text up to the next at its depth.
type Arm<'a> = (&'a str, String);

impl Composer<'_> {
    fn expand(&mut self, source: &str) -> Result<()> {
        let mut lines = source.lines();
        while let Some(line) = lines.next() {
            // Most lines are plain code, and their first character shows it.
            if !line.trim_start().starts_with('#') && !line.starts_with(['e', 'd', 'v']) && !line.is_empty() {
                self.composed.code.extend([line, "\n"]);
                continue;
            }
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#include", name, ref operand @ ..] => {
                    self.expand(&piece(name)?.replace("$T", operand.first().unwrap_or(&"$T")))?;
                }
                ["#second", ref names @ ..] => {
                    let text = names.iter().try_fold(String::new(), |text, name| Result::Ok(text + piece(name)?))?;
                    self.expand(&self.renamed(&text))?;
                }
                ["#if", ..] => {
                    for (head, body) in branches(line, &mut lines)? {
                        if self.holds(head)? {
                            self.expand(&body)?;
                            break;
                        }
                    }
                }
                ["#for", variable, "in", ref items @ ..] => {
                    let body = branches(line, &mut lines)?.swap_remove(0).1;
                    for item in self.items(items)? {
                        self.expand(&body.replace(&format!("${variable}"), &item))?;
                    }
                }
                [] => {}
                [word, ..] if word.starts_with('#') => bail!(Internal, "unexpected WGSL directive: {line}"),
                [word, ..] if word == "enable" || word.starts_with("diagnostic(") => {
                    self.composed.preamble.extend([line, "\n"]);
                }
                ["var<storage,", access, name, ..] => {
                    let access = if access == "read>" { Access::Read } else { Access::Write };
                    self.composed.storage.push((name.trim_end_matches(':').into(), access));
                    self.composed.code += &format!("@group(0) @binding({}) {line}\n", self.composed.storage.len());
                }
                _ => self.composed.code.extend([line, "\n"]),
            }
        }
        Ok(())
    }

    /// `text` as `#second` gives it.
    fn renamed(&self, text: &str) -> String {
        let is_between_names = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        let declared = text.lines().filter_map(|line| {
            let rest =
                ["fn ", "const ", "struct ", "var<storage, read> "].iter().find_map(|word| line.strip_prefix(word));
            rest?.split(is_between_names).next()
        });
        let (declared, mut renamed): (Vec<_>, _) = (declared.collect(), String::new());
        for part in text.split_inclusive(is_between_names) {
            let name = part.trim_end_matches(is_between_names);
            if declared.contains(&name) || (self.constant)(&format!("{SECOND}{name}")).is_some() {
                renamed += SECOND;
            }
            renamed += part;
        }
        renamed
    }

    /// Whether every term of an `#if`, `#elif` or `#else` is true. A misspelt flag would compile another kernel.
    fn holds(&self, directive: &str) -> Result<bool> {
        directive.split_whitespace().skip(1).filter(|word| *word != "&&").try_fold(true, |holds, term| {
            let flag = term.trim_start_matches('!');
            let value = (self.constant)(flag).ok_or_else(|| error!(Internal, "no WGSL flag is named {flag}"))?;
            Ok(holds && (value != 0) == (flag == term))
        })
    }

    fn items(&self, words: &[&str]) -> Result<Vec<String>> {
        let [count] = words else { return Ok(words.iter().map(ToString::to_string).collect()) };
        let count = count.parse().ok().or_else(|| (self.constant)(count));
        let count = count.ok_or_else(|| error!(Internal, "no WGSL constant is named {}", words[0]))?;
        Ok((0..count).map(|index| index.to_string()).collect())
    }
}

fn piece(name: &str) -> Result<&'static str> {
    let found = PIECES.iter().find(|(known, _)| *known == name);
    found.map(|(_, text)| *text).ok_or_else(|| error!(Internal, "no WGSL piece is named {name}"))
}

/// Takes the lines of the block that `head` opens, up to its `#end`.
fn branches<'a>(head: &'a str, lines: &mut std::str::Lines<'a>) -> Result<Vec<Arm<'a>>> {
    let (mut done, mut open, mut depth) = (Vec::new(), (head, String::new()), 1);
    for line in lines {
        match line.split_whitespace().next() {
            Some("#if" | "#for") => depth += 1,
            Some("#end") => depth -= 1,
            Some("#elif" | "#else") if depth == 1 => {
                done.push(std::mem::replace(&mut open, (line, String::new())));
                continue;
            }
            _ => {}
        }
        if depth == 0 {
            break;
        }
        open.1.extend([line, "\n"]);
    }
    ensure!(depth == 0, Internal, "no #end for {head}");
    done.push(open);
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(source: &str) -> Result<String> {
        let constant = |name: &str| [("ON", 1), ("OFF", 0), ("TWO", 2)].iter().find(|c| c.0 == name).map(|c| c.1);
        Ok(compose(source, &constant)?.code.replace('\n', " "))
    }

    #[test]
    fn directives_expand() {
        let rows = [
            ("#if OFF\na\n#elif ON && !OFF\nb\n#else\nc\n#end", "b "),
            ("#if ON\n#if OFF\na\n#else\nb\n#end\n#else\nc\n#end", "b "),
            ("#for i in TWO\n#for T in x y\n$T$i\n#end\n#end", "x0 y0 x1 y1 "),
            ("\nvar<storage, read> a: T;", "@group(0) @binding(1) var<storage, read> a: T; "),
        ];
        for (source, expected) in rows {
            assert_eq!(code(source).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn mistakes_are_errors() {
        for source in [
            "#if ON\na",
            "#end",
            "#include nothing",
            "#for i in UNKNOWN\n#end",
            "#if UNKNOWN\n#end",
            "#if OFF && !UNKNOWN\n#end",
        ] {
            assert!(code(source).is_err(), "{source}");
        }
    }
}
