//! Ends a text at the first stop string, wherever the pieces are cut.

use std::rc::Rc;

pub struct StopFilter {
    stops: Rc<[String]>,
    /// Text that may be the start of a stop string.
    held: String,
    stopped: bool,
}

/// Where the longest end of `text` begins that more text could turn into `marker`; the length of `text` if none does.
pub fn partial_match(text: &str, marker: &str) -> usize {
    let earliest = text.len().saturating_sub(marker.len());
    (earliest..text.len())
        .find(|&start| text.get(start..).is_some_and(|end| marker.starts_with(end)))
        .unwrap_or(text.len())
}

impl StopFilter {
    pub fn new(stops: Rc<[String]>) -> Self {
        Self { stops, held: String::new(), stopped: false }
    }

    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// Returns the text that is now certain to come before any stop string.
    pub fn push(&mut self, piece: &str) -> String {
        if self.stopped {
            return String::new();
        }
        self.held += piece;
        // The match that ends first wins, as it would if the text came a character at a time.
        let matches =
            self.stops.iter().filter_map(|stop| self.held.find(stop).map(|start| (start + stop.len(), start)));
        if let Some((_, start)) = matches.min() {
            self.stopped = true;
            self.held.truncate(start);
            return self.finish();
        }
        let certain = self.stops.iter().map(|stop| partial_match(&self.held, stop)).min().unwrap_or(self.held.len());
        self.held.drain(..certain).collect()
    }

    /// Returns what was held back.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Grows the text a character at a time until it ends with a stop string.
    fn reference(text: &str, stops: &[String]) -> (String, bool) {
        let mut seen = String::new();
        for letter in text.chars() {
            seen.push(letter);
            if let Some(before) = stops.iter().filter_map(|stop| seen.strip_suffix(stop)).min() {
                return (before.into(), true);
            }
        }
        (seen, false)
    }

    #[test]
    fn the_result_does_not_depend_on_the_pieces() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut word =
            |longest| (0..random.usize(1..=longest)).map(|_| ['a', 'é', '😀'][random.usize(..3)]).collect::<String>();
        for _ in 0..3000 {
            let stops = [word(5), word(7)];
            let pieces: Vec<_> = (0..5).map(|_| word(4)).collect();
            let mut filter = StopFilter::new(stops.clone().into());
            let text = pieces.iter().map(|piece| filter.push(piece)).collect::<String>() + &filter.finish();
            assert_eq!((text, filter.stopped()), reference(&pieces.concat(), &stops), "{pieces:?} {stops:?}");
        }
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let stops = ["END".to_owned()];
        let mut filter = StopFilter::new(stops.clone().into());
        assert_eq!(["a E", "N", "x", "END y"].map(|piece| filter.push(piece)), ["a ", "", "ENx", ""]);
    }
}
