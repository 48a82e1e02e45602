//! Seeded runs through admissions, aborts, evictions, rejected drafts and losses.

use fastrand::Rng;

use super::*;

const RUNS: u64 = 60;
/// The longest conversation. Any one of them fits the least memory below.
const CONTEXT: usize = 420;

fn random_rig(random: &mut Rng) -> Rig {
    let kinds: [&[StateKind]; 5] =
        [&[WHOLE], &[WINDOW], &[WINDOW, WHOLE], &[StateKind::Recurrent, WHOLE], &[WHOLE, StateKind::Recurrent, WINDOW]];
    let mut layout = layout(kinds[random.usize(..kinds.len())]);
    layout.context_length = CONTEXT as u32;
    layout.slots = [1, 2, 3, 8, 12][random.usize(..5)];
    layout.rope_switch = (random.u32(..4) == 0).then(|| random.u32(1..200));
    layout.cache_bytes = [0, 6, 30, 1000][random.usize(..4)];
    layout.chunk_tokens = [64, 192, 512][random.usize(..3)];
    let depth = [1, 3, 32][random.usize(..3)];
    let least = layout.groups.iter().map(|group| if group.kind == StateKind::Recurrent { 40 } else { 9 }).sum::<u64>();
    let mut limit = || (random.u32(..3) == 0).then(|| least + random.u64(..12));
    let (budget, memory) = (limit(), limit());
    Rig::new(
        layout,
        Device { depth, answers_slowly: random.bool(), budget, memory, ..Device::default() },
        random.bool(),
    )
}

/// Mostly one that goes on with an earlier conversation, repeats it, or leaves it somewhere.
fn random_request(random: &mut Rng, conversations: &[Vec<u32>]) -> Request {
    let mut prompt = random.choice(conversations).filter(|_| random.u32(..5) > 0).cloned().unwrap_or_default();
    let kept = [prompt.len(), prompt.len().saturating_sub(random.usize(..20)), random.usize(..=prompt.len())];
    prompt.truncate(kept[random.usize(..3)].min(CONTEXT - 160));
    let added = [0, 1, 10, 150][random.usize(..4)].max(usize::from(prompt.is_empty()));
    // A run of tokens in their order is what the model itself mostly writes, and so gives the drafter something.
    prompt.extend(if random.bool() { text(random.u64(..), added) } else { (0..VOCAB).cycle().take(added).collect() });
    let max_tokens = random.usize(1..=(CONTEXT - prompt.len()).min(120)) as u32;
    Request {
        prompt,
        max_tokens,
        stop_after: random.u32(1..=2 * max_tokens),
        seed: random.u64(..),
        has_penalties: random.bool(),
        is_constrained: random.u32(..3) == 0,
    }
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut rig = random_rig(&mut random);
    let (mut tickets, mut conversations, mut was_refused) = (Vec::<Ticket>::new(), Vec::new(), false);
    for _ in 0..30 {
        match random.u32(..20) {
            0 => rig.fail(Code::DeviceLost),
            1 if seed.is_multiple_of(4) => {
                rig.fail([Code::Internal, Code::OutOfMemory][random.usize(..2)]);
                was_refused = true;
            }
            2..5 if !tickets.is_empty() => rig.check(&tickets.swap_remove(random.usize(..tickets.len())), false),
            _ => {
                let request = random_request(&mut random, &conversations);
                let reply = request.reply(&rig.layout).into_iter().map(|(token, _)| token);
                conversations.extend([request.prompt.clone(), request.prompt.iter().copied().chain(reply).collect()]);
                for choice in 0..[1, 1, 1, 3][random.usize(..4)] {
                    tickets.push(rig.submit(Request { seed: request.seed.wrapping_add(choice), ..request.clone() }));
                }
            }
        }
        (0..[0, 1, 5, 80][random.usize(..4)]).for_each(|_| rig.advance());
    }
    for ticket in tickets {
        let prompt_len = ticket.request.prompt.len() as u32;
        match rig.wait(ticket) {
            Ok(reused) => assert!(reused < prompt_len),
            Err(error) => assert!(was_refused && error.message == "on purpose", "{error:?}"),
        }
    }
}

#[test]
fn every_reply_is_the_one_that_the_model_gives_alone() {
    for seed in 0..RUNS {
        println!("seed {seed}");
        run(seed);
    }
}
