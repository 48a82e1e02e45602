//! Renders a conversation with the model's own Jinja template, as transformers does.

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::strftime::strftime;
use crate::tojson::tojson;
use crate::{Failure, MAX_TEXT_BYTES, Result, invalid};

/// Bounds the work of one rendering. A real template spends a few hundred units on a message.
const FUEL: u64 = 10_000_000;
const RECURSION_LIMIT: usize = 150;

/// The input of `load_templates`.
#[derive(Deserialize)]
pub struct Sources {
    /// Name and source.
    templates: Vec<(String, String)>,
    /// Name and text. A template sees each as a variable.
    special_tokens: Vec<(String, String)>,
}

/// The input of `render`.
#[derive(Deserialize)]
struct Rendering {
    template: String,
    messages: Json,
    tools: Json,
    /// Further variables. They replace special tokens and `add_generation_prompt`.
    variables: Map<String, Json>,
    /// Seconds since 1970 on the user's wall clock, for `strftime_now`.
    local_time: u64,
}

pub struct Templates {
    environment: Environment<'static>,
    /// Whether each template compiled. One that did not fails chat alone.
    compiled: Vec<(String, Result<()>)>,
}

/// Marks an error that the template raised on purpose.
#[derive(Debug)]
struct Raised;

impl std::fmt::Display for Raised {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("raised by the template")
    }
}

impl std::error::Error for Raised {}

impl Templates {
    pub fn new(config: Sources) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(convert)?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(RECURSION_LIMIT);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        // In Python, None is not iterable, and strings and dictionaries pass for sequences.
        environment.add_test("iterable", is_collection);
        environment.add_test("sequence", is_collection);
        environment.add_function("raise_exception", |message: String| -> Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message).with_source(Raised))
        });
        for (name, token) in &config.special_tokens {
            environment.add_global(name.clone(), token.clone());
        }
        let compile = |(name, source): &(String, String)| {
            (name.clone(), environment.add_template_owned(name.clone(), prepare(source)).map_err(convert))
        };
        let compiled = config.templates.iter().map(compile).collect();
        Ok(Self { environment, compiled })
    }

    /// Takes a [`Rendering`] as JSON, and gives the prompt that asks for the assistant's next turn.
    pub fn render(&self, input: &[u8]) -> Result<String> {
        let Rendering { template, messages, tools, variables, local_time } = serde_json::from_slice(input)?;
        self.compiled
            .iter()
            .filter(|(name, _)| *name == template)
            .take(1)
            .try_for_each(|(_, compiled)| compiled.clone())?;
        let standard = [
            ("messages", to_value(&messages)),
            ("tools", to_value(&tools)),
            ("documents", Value::from(())),
            ("add_generation_prompt", Value::from(true)),
            ("strftime_now", Value::from_function(move |pattern: String| strftime(&pattern, local_time))),
        ];
        let variables = variables.iter().map(|(name, value)| (name.as_str(), to_value(value)));
        let context = Value::from_pairs(standard.into_iter().chain(variables));
        let prompt = self.environment.get_template(&template).and_then(|template| template.render(context));
        match prompt.map_err(convert)? {
            prompt if prompt.len() > MAX_TEXT_BYTES => Err(Failure::TooLong(prompt.len())),
            prompt => Ok(prompt),
        }
    }
}

fn is_collection(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn convert(failure: minijinja::Error) -> Failure {
    let mut causes = std::iter::successors(Some(&failure as &dyn std::error::Error), |cause| cause.source());
    let raised = causes.find(|cause| cause.source().is_some_and(|source| source.is::<Raised>()));
    match raised.and_then(|cause| cause.downcast_ref::<minijinja::Error>()?.detail()) {
        Some(message) => Failure::Raised(message.into()),
        None if failure.kind() == ErrorKind::OutOfFuel => {
            invalid(format_args!("it did not finish within its limit of {FUEL} steps"))
        }
        None => invalid(failure),
    }
}

fn to_value(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => number.as_i128().map_or_else(|| Value::from(number.as_f64()), Value::from),
        Json::String(text) => Value::from(text.as_str()),
        Json::Array(items) => Value::from(items.iter().map(to_value).collect::<Vec<_>>()),
        Json::Object(fields) => Value::from_pairs(fields.iter().map(|(key, value)| (key.as_str(), to_value(value)))),
    }
}

/// Normalises line ends, as Jinja does, and turns `{% generation %}`, which only marks text for training, into a
/// block that has no effect.
fn prepare(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+']).trim()) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.to_owned(),
    };
    source.split_inclusive("{%").map(rewrite).collect()
}
