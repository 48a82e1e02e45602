//! Reports of how far a load has come.

use std::cell::Cell;
use std::rc::Rc;

use crate::base::Result;

type Callback = dyn Fn(&str, u64, u64) -> Result<()>;

/// The progress callback of one load. The default reports to nobody.
#[derive(Clone, Default)]
pub struct Progress(Option<Rc<Callback>>);

impl Progress {
    /// `callback` takes the phase, the bytes loaded and their total. Its error ends the load.
    ///
    /// When work starts over, the callback hears nothing until it is back where it was.
    pub fn new(callback: impl Fn(&str, u64, u64) -> Result<()> + 'static) -> Self {
        let last = Cell::new((String::new(), 0));
        Self(Some(Rc::new(move |phase, loaded, total| {
            let (last_phase, last_loaded) = last.take();
            let reached = if phase == last_phase { loaded.max(last_loaded) } else { loaded };
            last.set((phase.into(), reached));
            match loaded == reached || loaded == total {
                true => callback(phase, reached, total.max(reached)),
                false => Ok(()),
            }
        })))
    }

    /// Also tells `on_phase` of each of a load's `phases` once, in order: of the first now, of the second at the first
    /// report, and of the third at the last.
    pub fn with_phases(
        self,
        phases: &'static [&'static str],
        on_phase: impl Fn(&str) -> Result<()> + 'static,
    ) -> Result<Self> {
        let told = Cell::new(0);
        let tell = move |count: usize| {
            phases.iter().take(count).skip(told.replace(told.get().max(count))).try_for_each(|name| on_phase(name))
        };
        tell(1)?;
        Ok(Self(Some(Rc::new(move |phase, loaded, total| {
            tell(2)?;
            self.report(phase, loaded, total)?;
            if loaded == total { tell(3) } else { Ok(()) }
        }))))
    }

    pub fn report(&self, phase: &str, loaded: u64, total: u64) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |callback| callback(phase, loaded, total))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_restart_with_a_smaller_file_neither_goes_back_nor_ends_short() {
        let heard = Rc::new(RefCell::new(Vec::new()));
        let log = heard.clone();
        let progress = Progress::new(move |_, loaded, total| {
            log.borrow_mut().push((loaded, total));
            Ok(())
        });
        for (loaded, total) in [(0, 9), (7, 9), (0, 6), (3, 6), (6, 6)] {
            progress.report("weights", loaded, total).unwrap();
        }
        assert_eq!(*heard.borrow(), [(0, 9), (7, 9), (7, 7)]);
    }
}
