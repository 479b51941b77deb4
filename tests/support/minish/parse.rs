//! From a script's text to a tree.

use super::misuse;

pub enum Node {
    Command(Vec<Word>),
    Assign(String, Word),
    /// A function's name, and the text of its body.
    Define(String, String),
    Sequence(Vec<Node>),
    And(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
    Pipe(Box<Node>, Box<Node>),
    Not(Box<Node>),
    If {
        test: Box<Node>,
        then: Box<Node>,
        otherwise: Box<Node>,
    },
    While {
        test: Box<Node>,
        body: Box<Node>,
    },
    /// Text for another `minish` to run, since not every platform can fork.
    Child {
        script: String,
        waited_for: bool,
    },
    Redirected(Box<Node>, Vec<Redirection>),
}

pub struct Redirection {
    pub stream: usize,
    pub operator: &'static str,
    pub target: Word,
}

pub type Word = Vec<Part>;

pub enum Part {
    Text(String),
    Quoted(Word),
    Variable(String),
    /// What follows the first place where a variable has some text.
    After(String, Word),
    /// What comes before it.
    Before(String, Word),
    Output(Node),
    Sum(Word),
}

pub fn parse(script: &str) -> Node {
    let mut parser = Parser(script);
    let node = parser.sequence();
    if !parser.0.is_empty() {
        parser.fail("a command");
    }
    node
}

const ENDS_A_WORD: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>'];

fn name_at_start(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap()
}

/// The text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn fail(&self, expected: &str) -> ! {
        misuse(format_args!("expected {expected} at {:?}", self.0))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    fn read_since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.0.len()]
    }

    fn eat(&mut self, text: &str) -> bool {
        self.0.strip_prefix(text).inspect(|rest| self.0 = rest).is_some()
    }

    fn skip_blanks(&mut self) {
        self.0 = self.0.trim_start_matches([' ', '\t']);
        if self.0.starts_with('#') {
            self.take(self.0.find('\n').unwrap_or(self.0.len()));
        }
    }

    fn operator(&mut self, operator: &str) -> bool {
        self.skip_blanks();
        self.eat(operator)
    }

    fn next_word(&mut self) -> &'a str {
        self.skip_blanks();
        self.0.split(ENDS_A_WORD).next().unwrap()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.next_word() == keyword && self.eat(keyword)
    }

    fn sequence_up_to(&mut self, end: &str) -> Box<Node> {
        let node = self.sequence();
        if !self.eat(end) {
            self.fail(end);
        }
        node.into()
    }

    fn sequence(&mut self) -> Node {
        let mut nodes = Vec::new();
        loop {
            while self.operator(";") || self.operator("\n") {}
            let is_closed = ["}", "then", "else", "fi", "do", "done"].contains(&self.next_word());
            if is_closed || self.0.is_empty() || self.0.starts_with(')') {
                return Node::Sequence(nodes);
            }
            let start = self.0;
            let mut node = self.conditions();
            let text = self.read_since(start);
            if self.operator("&") {
                let script =
                    if let Node::Child { script, .. } = node { script } else { text.into() };
                node = Node::Child { script, waited_for: false };
            }
            nodes.push(node);
        }
    }

    fn conditions(&mut self) -> Node {
        let mut node = self.pipeline();
        loop {
            node = if self.operator("&&") {
                Node::And(node.into(), self.pipeline().into())
            } else if self.operator("||") {
                Node::Or(node.into(), self.pipeline().into())
            } else {
                return node;
            };
        }
    }

    fn pipeline(&mut self) -> Node {
        if self.keyword("!") {
            return Node::Not(self.pipeline().into());
        }
        let mut redirections = Vec::new();
        let mut node = self.compound().unwrap_or_else(|| self.simple(&mut redirections));
        redirections.extend(std::iter::from_fn(|| self.redirection()));
        if !redirections.is_empty() {
            node = Node::Redirected(node.into(), redirections);
        }
        if !self.0.starts_with("||") && self.eat("|") {
            node = Node::Pipe(node.into(), self.pipeline().into());
        }
        node
    }

    fn compound(&mut self) -> Option<Node> {
        Some(if self.keyword("{") {
            *self.sequence_up_to("}")
        } else if self.operator("(") {
            let start = self.0;
            self.sequence_up_to(")");
            Node::Child {
                script: self.read_since(start).strip_suffix(')')?.into(),
                waited_for: true,
            }
        } else if self.keyword("while") {
            Node::While { test: self.sequence_up_to("do"), body: self.sequence_up_to("done") }
        } else if self.keyword("until") {
            let test = Node::Not(self.sequence_up_to("do")).into();
            Node::While { test, body: self.sequence_up_to("done") }
        } else if self.keyword("if") {
            let (test, then) = (self.sequence_up_to("then"), self.sequence().into());
            self.keyword("else");
            Node::If { test, then, otherwise: self.sequence_up_to("fi") }
        } else {
            return None;
        })
    }

    fn simple(&mut self, redirections: &mut Vec<Redirection>) -> Node {
        let name = name_at_start(self.0);
        if !name.is_empty() && self.eat(&format!("{name}=")) {
            let value = self.word();
            if !self.next_word().is_empty() {
                self.fail("`;` after an assignment");
            }
            return Node::Assign(name.into(), value);
        }
        if !name.is_empty() && self.eat(&format!("{name}()")) {
            let start = self.0;
            self.compound().unwrap_or_else(|| self.fail("{"));
            return Node::Define(name.into(), self.read_since(start).into());
        }
        let mut words = Vec::new();
        loop {
            if let Some(redirection) = self.redirection() {
                redirections.push(redirection);
            } else if !self.next_word().is_empty() {
                words.push(self.word());
            } else if words.is_empty() || self.0.starts_with('(') {
                self.fail("a word");
            } else {
                return Node::Command(words);
            }
        }
    }

    fn redirection(&mut self) -> Option<Redirection> {
        self.skip_blanks();
        let number = ["0", "1", "2"].iter().position(|digit| self.0.starts_with(digit));
        let rest = &self.0[number.is_some().into()..];
        let operator = [">>", ">&", "<>", ">", "<"].into_iter().find(|it| rest.starts_with(it))?;
        self.0 = &rest[operator.len()..];
        self.skip_blanks();
        let stream = number.unwrap_or(operator.starts_with('>').into());
        Some(Redirection { stream, operator, target: self.word() })
    }

    fn word(&mut self) -> Word {
        let mut parts = Vec::new();
        while !self.0.is_empty() && !self.0.starts_with(ENDS_A_WORD) {
            parts.push(if self.eat("'") {
                let length = self.0.find('\'').unwrap_or_else(|| self.fail("a closing quote"));
                Part::Text(self.take(length + 1)[..length].into())
            } else if self.eat("\"") {
                Part::Quoted(self.parts_up_to("\""))
            } else if self.eat("\\") {
                Part::Text(self.character())
            } else {
                self.part()
            });
        }
        parts
    }

    fn parts_up_to(&mut self, end: &str) -> Word {
        let mut parts = Vec::new();
        while !self.eat(end) {
            let escaped = ["\"", "$", "\\"].into_iter().find(|it| self.eat(&format!("\\{it}")));
            parts.push(escaped.map_or_else(|| self.part(), |text| Part::Text(text.into())));
        }
        parts
    }

    fn part(&mut self) -> Part {
        if self.eat("$((") {
            Part::Sum(self.parts_up_to("))"))
        } else if self.eat("$(") {
            Part::Output(*self.sequence_up_to(")"))
        } else if self.eat("${") {
            let name = self.take(name_at_start(self.0).len());
            if self.eat("}") {
                Part::Variable(name.into())
            } else if self.eat("#*") {
                Part::After(name.into(), self.parts_up_to("}"))
            } else if self.eat("%%") {
                Part::Before(name.into(), self.parts_up_to("*}"))
            } else {
                self.fail("}")
            }
        } else if self.eat("$") {
            Part::Variable(match self.0.chars().next() {
                Some('*' | '#' | '?' | '$' | '!' | '0'..='9') => self.character(),
                Some('a'..='z' | 'A'..='Z' | '_') => self.take(name_at_start(self.0).len()).into(),
                _ => self.fail("a variable's name"),
            })
        } else {
            Part::Text(self.character())
        }
    }

    fn character(&mut self) -> String {
        let next = self.0.chars().next().unwrap_or_else(|| self.fail("more"));
        self.take(next.len_utf8()).into()
    }
}
