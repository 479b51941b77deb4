//! A command line with places for items.

use super::scripts::{ends_in_script, script_before_name, scripts};
use crate::error::{Error, Result};
use crate::sweep::WorkId;

const BRACES: &[u8] = b"{}";

/// GNU parallel replaces these with a part of the item or with a number. Passed on as they stand,
/// they would give every item the same name.
const PARALLEL_FORMS: [&str; 6] = ["{.}", "{/}", "{//}", "{/.}", "{#}", "{%}"];

/// How a script names its arguments, in quotes. A bare `$1` is as often awk's.
const ARGUMENTS: [&str; 5] = ["\"$1", "${1", "$@", "${@", "$*"];

/// Each word is cut at the places where an item goes, so a word of one piece has no such place.
pub(super) struct Template<'a>(Vec<Vec<&'a [u8]>>);

impl<'a> Template<'a> {
    /// The item goes wherever `token` stands, or with no token, in each word that is exactly `{}`.
    /// If that is nowhere, it goes at the end.
    pub fn new(words: &[&'a [u8]], token: Option<&[u8]>) -> Result<Self> {
        match token {
            Some(token) => check_token(words, token)?,
            None => words.iter().try_for_each(|word| check_braces(word))?,
        }
        let token = token.unwrap_or(BRACES);
        let last_place = words.iter().rposition(|word| find(word, token).is_some());
        if ends_in_script(&words[..last_place.unwrap_or(words.len())]) {
            return Err(Error::invalid(
                "cmd /c and PowerShell's -Command would read the item as code; name the batch file itself, or use -File",
            ));
        }
        let mut words: Vec<_> = words.iter().map(|word| split(word, token)).collect();
        if words.first().is_some_and(|program| program.len() > 1) {
            return Err(Error::invalid(format_args!(
                "an item is never run as a program; name a command before {}",
                String::from_utf8_lossy(token)
            )));
        }
        if words.iter().all(|pieces| pieces.len() == 1) {
            words.push(vec![b"", b""]);
        }
        Ok(Self(words))
    }

    /// Refuses `sh -c SCRIPT ITEM` if the script looks for the item in its arguments. A shell takes the
    /// first word after a script for its name, so that item would be skipped.
    pub fn check_first_item(&self) -> Result<()> {
        let before: Vec<_> = self.0.iter().take_while(|it| it.len() == 1).map(|it| it[0]).collect();
        let uses =
            |script, forms: &[&str]| forms.iter().any(|it| find(script, it.as_bytes()).is_some());
        match script_before_name(&before) {
            Some(script) if uses(script, &ARGUMENTS) && !uses(script, &["$0", "${0"]) => {
                Err(Error::invalid(
                    "the shell would take the first item for the script's name, $0; add a name after the \
                     script, as in sh -c 'echo \"$1\"' sh",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The command line for `items`. A word with a place in it is repeated for each of them.
    pub fn fill(&self, items: &[&[u8]]) -> Vec<Vec<u8>> {
        let mut words = Vec::new();
        for pieces in &self.0 {
            match pieces[..] {
                [word] => words.push(word.to_vec()),
                _ => words.extend(items.iter().map(|item| pieces.join(*item))),
            }
        }
        words
    }

    /// Has the lengths in it, so that no two command lines come to the same bytes.
    pub fn work_id(&self) -> WorkId {
        let mut id = Vec::new();
        for pieces in &self.0 {
            id.extend((pieces.len() as u64).to_le_bytes());
            for piece in pieces {
                id.extend((piece.len() as u64).to_le_bytes());
                id.extend_from_slice(piece);
            }
        }
        WorkId(id)
    }

    /// The bytes that `item` adds to a command line, with a pointer and a NUL for each word.
    pub fn cost(&self, item: &[u8]) -> usize {
        let cost = |pieces: &Vec<&[u8]>| {
            let text: usize = pieces.iter().map(|piece| piece.len()).sum();
            text + (pieces.len() - 1) * item.len() + 1 + size_of::<usize>()
        };
        self.0.iter().filter(|pieces| pieces.len() > 1).map(cost).sum()
    }
}

fn check_token(words: &[&[u8]], token: &[u8]) -> Result<()> {
    if token.is_empty() {
        return Err(Error::invalid("the token that stands for the item is empty; try -I {}"));
    }
    if scripts(words).iter().any(|script| find(script, token).is_some()) {
        let token = String::from_utf8_lossy(token);
        return Err(Error::invalid(format_args!(
            "{token} is inside a shell's script, which would read the item as code; write sh -c 'echo \"$1\"' sh {token}"
        )));
    }
    Ok(())
}

/// Refuses braces that look like a place for the item, but would not be replaced.
fn check_braces(word: &[u8]) -> Result<()> {
    if word != BRACES && find(word, BRACES).is_some() {
        return Err(Error::invalid(
            "{} is replaced only as a whole argument; pass -I {} to replace it inside one, -I with another token to leave it alone, or for a shell write sh -c 'echo \"$1\"' sh {}",
        ));
    }
    // After a dollar sign the braces are a shell's, as in `${#}`.
    let is_used = |form: &&&str| {
        split(word, form.as_bytes()).iter().rev().skip(1).any(|before| !before.ends_with(b"$"))
    };
    PARALLEL_FORMS.iter().find(is_used).map_or(Ok(()), |form| {
        Err(Error::invalid(format_args!(
            "{form} is GNU parallel's and is not replaced; let a shell work it out, as in sh -c 'echo \"${{1%.*}}\"' sh {{}}, or pass -I with a token to leave it alone"
        )))
    })
}

fn find(word: &[u8], token: &[u8]) -> Option<usize> {
    word.windows(token.len()).position(|window| window == token)
}

fn split<'a>(mut word: &'a [u8], token: &[u8]) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    while let Some(place) = find(word, token) {
        pieces.push(&word[..place]);
        word = &word[place + token.len()..];
    }
    pieces.push(word);
    pieces
}
