//! Man pages, from the definitions that the help comes from.

use std::fmt::Write;

use clap::Command;
use clap_mangen::Man;

pub struct Page {
    pub file: String,
    pub roff: String,
}

/// The main page, then one for each subcommand.
pub fn pages(main: Command) -> Vec<Page> {
    let mut main = main.disable_help_subcommand(true).subcommand_help_heading("SUBCOMMANDS");
    main.build();
    let subcommands =
        main.get_subcommands().flat_map(|it| [it].into_iter().chain(it.get_subcommands()));
    [&main].into_iter().chain(subcommands).map(page).collect()
}

fn page(command: &Command) -> Page {
    let man = Man::new(command.clone()).source(concat!("tenure ", env!("CARGO_PKG_VERSION")));
    let generated = |render: fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>| {
        let mut bytes = Vec::new();
        // Writing to a vector cannot fail.
        _ = render(&man, &mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    };
    // What follows the options in the help is prose, and indented blocks under a heading.
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (blocks, prose): (Vec<_>, Vec<_>) = after.split("\n\n").partition(|it| it.contains(":\n"));
    let usage = command.clone().render_usage().to_string();

    let mut roff = generated(Man::render_title) + &generated(Man::render_name_section);
    _ = writeln!(roff, ".SH SYNOPSIS\n{}", escape(usage.trim_start_matches("Usage: ")));
    roff += &generated(Man::render_description_section);
    prose.iter().for_each(|paragraph| _ = writeln!(roff, ".PP\n{}", escape(paragraph)));
    roff += &generated(Man::render_options_section);
    if command.has_subcommands() {
        roff += &generated(Man::render_subcommands_section);
    }
    for (heading, body) in blocks.iter().filter_map(|block| block.split_once(":\n")) {
        // "Example (what it shows)" is a heading and a remark.
        let (title, remark) = heading.split_once(" (").unwrap_or((heading, ""));
        _ = writeln!(roff, ".SH \"{}\"\n.nf", title.to_uppercase());
        if let Some(remark) = remark.strip_suffix(')') {
            _ = writeln!(roff, "# {}", escape(remark));
        }
        body.lines().for_each(|line| _ = writeln!(roff, "{}", escape(line.trim_start())));
        roff += ".fi\n";
    }
    let other = if command.get_name() == "tenure" { "flock" } else { "tenure" };
    _ = writeln!(roff, ".SH \"SEE ALSO\"\n.BR {other} (1)");
    Page { file: man.get_filename(), roff }
}

/// Keeps a line from being read as a request, and its dashes and quotes fit to be pasted.
fn escape(line: &str) -> String {
    format!(r"\&{}", line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq"))
}
