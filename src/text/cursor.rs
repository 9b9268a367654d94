//! Reading the text form's words, strings and punctuation.

use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, bail};

use super::syntax::{dim_len, word_len};

/// A place in the text, which is always past any spaces and comments.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
    /// Where the last token that was read or refused starts.
    blamed: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, rest: text.trim_start_matches('\u{feff}'), blamed: 0 };
        cursor.advance(0);
        cursor
    }

    /// The line to blame for an error.
    pub fn line(&self) -> usize {
        1 + self.text[..self.blamed].matches('\n').count()
    }

    /// Makes an error blame the token that `earlier` had just read.
    pub fn blame(&mut self, earlier: Self) {
        self.blamed = earlier.blamed;
    }

    fn advance(&mut self, len: usize) -> &'a str {
        self.blamed = self.text.len() - self.rest.len();
        let (token, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |split| split.1).trim_start();
        }
        token
    }

    pub fn expected(&mut self, what: &str) -> Error {
        self.advance(0);
        match self.rest.split_whitespace().next() {
            Some(found) => anyhow!("expected {what}, found {:?}", found.chars().take(20).collect::<String>()),
            None => anyhow!("expected {what}, found the end of the text"),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn is_at(&self, punctuation: &str) -> bool {
        self.rest.starts_with(punctuation)
    }

    pub fn eat(&mut self, punctuation: &str) -> bool {
        self.is_at(punctuation) && !self.advance(punctuation.len()).is_empty()
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(&format!("`{punctuation}`"))) }
    }

    /// The next word, which is empty if something else comes next.
    pub fn peek(&self) -> &'a str {
        &self.rest[..word_len(self.rest)]
    }

    pub fn word(&mut self) -> &'a str {
        self.advance(word_len(self.rest))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek() == word && !self.word().is_empty()
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let number = self.peek().parse().map_err(|_| self.expected(what))?;
        self.word();
        Ok(number)
    }

    /// A size, or an expression for one.
    pub fn dim(&mut self) -> Result<&'a str> {
        match dim_len(self.rest) {
            0 => Err(self.expected("a dimension")),
            len => Ok(self.advance(len)),
        }
    }

    /// A word, or any text in quotes.
    pub fn name(&mut self) -> Result<String> {
        match self.peek() {
            "" if self.is_at("\"") => String::from_utf8(self.string()?).ok().context("a name is not UTF-8"),
            "" => Err(self.expected("a name")),
            _ => Ok(self.word().to_owned()),
        }
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let Some(mut rest) = self.rest.strip_prefix('"') else { return Err(self.expected("a string")) };
        self.advance(0);
        let mut bytes = Vec::new();
        loop {
            let (plain, special) = rest.split_at(rest.find(['"', '\\', '\n']).unwrap_or(rest.len()));
            bytes.extend(plain.as_bytes());
            if special.starts_with('"') {
                self.advance(self.rest.len() - special.len() + 1);
                return Ok(bytes);
            }
            let Some(escape) = special.strip_prefix('\\') else { bail!("a string has no closing quote") };
            rest = unescape(escape, &mut bytes).context("a string has an unknown escape")?;
        }
    }

    /// Steps through a list whose opening bracket has been read. Returns whether another item follows.
    pub fn has_item(&mut self, items_so_far: usize, close: &str) -> Result<bool> {
        if items_so_far > 0 && !self.is_at(close) && !self.eat(",") {
            return Err(self.expected(&format!("`,` or `{close}`")));
        }
        Ok(!self.eat(close))
    }
}

/// Something that reads from a cursor.
pub trait Reader<'a>: Sized {
    fn cursor(&mut self) -> &mut Cursor<'a>;

    /// Items between `open` and `close`, separated by commas.
    fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.cursor().expect(open)?;
        let mut items = Vec::new();
        while self.cursor().has_item(items.len(), close)? {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

impl<'a> Reader<'a> for Cursor<'a> {
    fn cursor(&mut self) -> &mut Self {
        self
    }
}

/// Decodes what follows a backslash, and returns the rest.
fn unescape<'a>(text: &'a str, bytes: &mut Vec<u8>) -> Option<&'a str> {
    let (letter, mut rest) = text.split_at_checked(1)?;
    match letter {
        "\\" | "\"" => bytes.extend(letter.as_bytes()),
        "n" => bytes.push(b'\n'),
        "r" => bytes.push(b'\r'),
        "t" => bytes.push(b'\t'),
        "x" => {
            bytes.push(u8::from_str_radix(rest.get(..2)?, 16).ok()?);
            rest = &rest[2..];
        }
        "u" => {
            let digits;
            (digits, rest) = rest.strip_prefix('{')?.split_once('}')?;
            bytes.extend(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?.to_string().as_bytes());
        }
        _ => return None,
    }
    Some(rest)
}
