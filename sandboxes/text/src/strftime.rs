//! Python's `strftime` in the C locale, for templates that print today's date.

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const SECONDS_A_DAY: u64 = 86_400;

struct Time {
    year: u64,
    /// From 0, as are `day`, `day_of_year` and `weekday`.
    month: usize,
    day: u64,
    day_of_year: u64,
    weekday: usize,
    second_of_day: u64,
}

impl Time {
    fn new(seconds: u64) -> Self {
        let leap_days =
            |year: u64| u64::from(year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)));
        let days = seconds / SECONDS_A_DAY;
        let (mut year, mut day_of_year) = (1970, days);
        while day_of_year >= 365 + leap_days(year) {
            day_of_year -= 365 + leap_days(year);
            year += 1;
        }
        let lengths = [31, 28 + leap_days(year), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        let (mut month, mut day) = (0, day_of_year);
        while day >= lengths[month] {
            day -= lengths[month];
            month += 1;
        }
        Self {
            year,
            month,
            day,
            day_of_year,
            weekday: ((days + 4) % 7) as usize,
            second_of_day: seconds % SECONDS_A_DAY,
        }
    }

    fn field(&self, directive: char, padded: bool) -> Option<String> {
        let number = |value: u64, width: usize| if padded { format!("{value:0width$}") } else { value.to_string() };
        let hour = self.second_of_day / 3600;
        Some(match directive {
            'Y' => self.year.to_string(),
            'y' => number(self.year % 100, 2),
            'm' => number(self.month as u64 + 1, 2),
            'B' => MONTHS[self.month].into(),
            'b' => MONTHS[self.month][..3].into(),
            'd' => number(self.day + 1, 2),
            'e' if padded => format!("{:2}", self.day + 1),
            'e' => number(self.day + 1, 1),
            'j' => number(self.day_of_year + 1, 3),
            'A' => WEEKDAYS[self.weekday].into(),
            'a' => WEEKDAYS[self.weekday][..3].into(),
            'H' => number(hour, 2),
            'I' => number((hour + 11) % 12 + 1, 2),
            'p' => if hour < 12 { "AM" } else { "PM" }.into(),
            'M' => number(self.second_of_day / 60 % 60, 2),
            'S' => number(self.second_of_day % 60, 2),
            'F' => self.format("%Y-%m-%d"),
            'T' | 'X' => self.format("%H:%M:%S"),
            'Z' | 'z' => String::new(),
            '%' => "%".into(),
            _ => return None,
        })
    }

    fn format(&self, pattern: &str) -> String {
        let (mut text, mut rest) = (String::new(), pattern);
        while let Some((literal, after)) = rest.split_once('%') {
            let unpadded = after.strip_prefix('-');
            let mut letters = unpadded.unwrap_or(after).chars();
            let field = letters.next().and_then(|directive| self.field(directive, unpadded.is_none()));
            text += literal;
            text += field.as_deref().unwrap_or("%");
            rest = if field.is_some() { letters.as_str() } else { after };
        }
        text + rest
    }
}

/// Formats a time in seconds since 1970. An unknown directive stays as it is.
pub fn strftime(pattern: &str, seconds: u64) -> String {
    Time::new(seconds).format(pattern)
}
