//! Running a script's tree.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use super::parse::{Node, Part, Redirection, Word, parse};
use super::{MINISH, builtins, misuse, os};

/// Standard input, output and error.
#[derive(Clone)]
pub struct Streams(pub [Rc<File>; 3]);

impl Streams {
    pub fn inherited() -> Self {
        Self(os::standard_streams().map(Rc::new))
    }

    fn with(&self, stream: usize, file: Rc<File>) -> Self {
        let mut streams = self.clone();
        streams.0[stream] = file;
        streams
    }

    /// Reports that `what` failed, and gives the exit code for it.
    fn complain(&self, what: &str, error: io::Error) -> i32 {
        _ = writeln!(&*self.0[2], "minish: {what}: {error}");
        1
    }
}

#[derive(Default)]
pub struct Shell {
    /// `$0`, `$1` and so on.
    arguments: Vec<String>,
    /// Those that the script has set. The rest are in the environment.
    pub variables: HashMap<String, String>,
    functions: HashMap<String, String>,
    /// `$?`
    pub code: i32,
    pub background: Vec<Child>,
    /// What to run when asked to stop.
    pub trap: String,
}

impl Shell {
    pub fn new(arguments: &[String]) -> Self {
        let arguments = if arguments.is_empty() { vec![MINISH.into()] } else { arguments.into() };
        Self { arguments, ..Self::default() }
    }

    pub fn run_script(&mut self, script: &str, streams: &Streams) -> i32 {
        self.run(&parse(script), streams)
    }

    fn run(&mut self, node: &Node, streams: &Streams) -> i32 {
        let code = self.evaluate(node, streams);
        if os::take_stop_request() {
            self.code = code;
            self.run_script(&self.trap.clone(), &Streams::inherited());
        }
        self.code = code;
        code
    }

    fn evaluate(&mut self, node: &Node, streams: &Streams) -> i32 {
        match node {
            Node::Command(words) => {
                let words: Vec<_> = words.iter().flat_map(|it| self.fields(it, streams)).collect();
                words.split_first().map_or(0, |(name, rest)| self.call(name, rest, streams))
            }
            Node::Assign(name, word) => {
                let value = self.text(word, streams);
                self.variables.insert(name.clone(), value);
                if word.iter().any(|part| matches!(part, Part::Output(_))) { self.code } else { 0 }
            }
            Node::Define(name, body) => {
                self.functions.insert(name.clone(), body.clone());
                0
            }
            Node::Sequence(nodes) => nodes.iter().fold(0, |_, node| self.run(node, streams)),
            Node::And(first, second) => match self.run(first, streams) {
                0 => self.run(second, streams),
                code => code,
            },
            Node::Or(first, second) => match self.run(first, streams) {
                0 => 0,
                _ => self.run(second, streams),
            },
            Node::Pipe(writer, reader) => {
                let output = self.capture(writer, streams);
                self.run(reader, &streams.with(0, output))
            }
            Node::Not(node) => (self.run(node, streams) == 0).into(),
            Node::If { test, then, otherwise } => match self.run(test, streams) {
                0 => self.run(then, streams),
                _ => self.run(otherwise, streams),
            },
            Node::While { test, body } => {
                let mut code = 0;
                while self.run(test, streams) == 0 {
                    code = self.run(body, streams);
                }
                code
            }
            Node::Child { script, waited_for } => {
                let mut command = self.command(MINISH, streams);
                let functions =
                    self.functions.iter().map(|(name, body)| format!("{name}(){body};"));
                command.arg("-c").arg(functions.collect::<String>() + script).args(&self.arguments);
                if *waited_for {
                    return os::exit_code(command.status().unwrap());
                }
                self.background.push(command.stdin(Stdio::null()).spawn().unwrap());
                0
            }
            Node::Redirected(node, redirections) => {
                let open = |streams: Streams, it| self.redirect(it, &streams);
                match redirections.iter().try_fold(streams.clone(), open) {
                    Ok(streams) => self.run(node, &streams),
                    Err(error) => streams.complain("a redirection", error),
                }
            }
        }
    }

    /// Runs a function, a builtin or a program.
    pub fn call(&mut self, name: &str, arguments: &[String], streams: &Streams) -> i32 {
        if let Some(body) = self.functions.get(name).cloned() {
            let outer = self.arguments.splice(1.., arguments.to_vec()).collect::<Vec<_>>();
            let code = self.run_script(&body, streams);
            self.arguments.splice(1.., outer);
            return code;
        }
        let result = if ["tenure", MINISH].contains(&name) || name.contains(['/', '\\']) {
            self.command(name, streams).args(arguments).status().map(os::exit_code)
        } else {
            let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
            builtins::call(self, name, &arguments, streams)
        };
        result.unwrap_or_else(|error| streams.complain(name, error))
    }

    fn command(&self, program: &str, streams: &Streams) -> Command {
        let [input, output, error] = streams.0.each_ref().map(|file| file.try_clone().unwrap());
        let mut command = Command::new(program);
        command.envs(&self.variables).stdin(input).stdout(output).stderr(error);
        command
    }

    fn redirect(&mut self, redirection: &Redirection, streams: &Streams) -> io::Result<Streams> {
        let (target, mut options) = (self.text(&redirection.target, streams), File::options());
        let file = match (redirection.operator, &*target) {
            (">&", "1") => streams.0[1].clone(),
            (">&", "2") => streams.0[2].clone(),
            (">&", _) => misuse("expected >&1 or >&2"),
            (_, "/dev/null") => options.read(true).write(true).open(os::NULL_DEVICE)?.into(),
            ("<", _) => File::open(target)?.into(),
            (">", _) => File::create(target)?.into(),
            (">>", _) => options.append(true).create(true).open(target)?.into(),
            _ => options.read(true).write(true).create(true).truncate(false).open(target)?.into(),
        };
        Ok(streams.with(redirection.stream, file))
    }

    /// Runs `node`, and gives its output to be read from the start.
    fn capture(&mut self, node: &Node, streams: &Streams) -> Rc<File> {
        let file = Rc::new(tempfile::tempfile().unwrap());
        self.run(node, &streams.with(1, file.clone()));
        (&*file).rewind().unwrap();
        file
    }

    /// The arguments that a word stands for: what is substituted outside quotes is split at blanks.
    fn fields(&mut self, word: &Word, streams: &Streams) -> Vec<String> {
        let mut fields = vec![None::<String>];
        for part in word {
            let text = self.text(std::slice::from_ref(part), streams);
            if matches!(part, Part::Text(_) | Part::Quoted(_)) {
                fields.last_mut().unwrap().get_or_insert_default().push_str(&text);
                continue;
            }
            for character in text.chars() {
                match character {
                    ' ' | '\t' | '\n' => fields.push(None),
                    _ => fields.last_mut().unwrap().get_or_insert_default().push(character),
                }
            }
        }
        fields.into_iter().flatten().collect()
    }

    fn text(&mut self, word: &[Part], streams: &Streams) -> String {
        let expand = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Quoted(word) => self.text(word, streams),
            Part::Variable(name) => self.variable(name),
            Part::After(name, word) | Part::Before(name, word) => {
                let (value, mark) = (self.variable(name), self.text(word, streams));
                let (before, after) = value.split_once(&mark).unwrap_or((&value, &value));
                if matches!(part, Part::After(..)) { after } else { before }.into()
            }
            Part::Output(node) => {
                let output = io::read_to_string(&*self.capture(node, streams)).unwrap();
                output.trim_end_matches('\n').into()
            }
            Part::Sum(word) => {
                let terms = self.text(word, streams);
                terms.split('+').map(|term| self.number(term.trim())).sum::<i64>().to_string()
            }
        };
        word.iter().map(expand).collect()
    }

    /// A number, or the name of a variable that holds one or nothing.
    fn number(&self, term: &str) -> i64 {
        if !term.starts_with(char::is_alphabetic) || !term.chars().all(char::is_alphanumeric) {
            return builtins::number(term);
        }
        Some(self.variable(term)).filter(|it| !it.is_empty()).map_or(0, |it| builtins::number(&it))
    }

    pub fn variable(&self, name: &str) -> String {
        let value = match (name, name.parse::<usize>()) {
            (_, Ok(index)) => self.arguments.get(index).cloned(),
            ("*", _) => Some(self.arguments[1..].join(" ")),
            ("#", _) => Some(self.arguments[1..].len().to_string()),
            ("?", _) => Some(self.code.to_string()),
            ("$", _) => Some(std::process::id().to_string()),
            ("!", _) => self.background.last().map(|child| child.id().to_string()),
            _ => self.variables.get(name).cloned().or_else(|| std::env::var(name).ok()),
        };
        value.unwrap_or_default()
    }
}
