//! Many requests, answered on all cores and a message at a time, so that memory does not grow with their number.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use kindred_feature_store::Result;
use kindred_proto::v1::{PredictRequest, RankRequest, RecommendRequest};
use parking_lot::Mutex;
use prost::Message;
use rayon::prelude::*;

use super::{Address, Question, Target, placed};
use crate::host::Access;
use crate::limits::{check_count, list_length};

/// What gRPC clients accept by default.
const MESSAGE_BYTES: usize = 4 << 20;
/// The most requests that one thread answers together, and the most bytes that they and their answers should take.
const CHUNK_LENGTH: usize = 128;
const CHUNK_BYTES: usize = 1 << 20;
/// The same for the chunks that wait for each thread.
const QUEUE_LENGTH: usize = 32;
const QUEUE_BYTES: usize = 2 * CHUNK_BYTES;
/// About what an item without attributes takes in an answer.
const ITEM_BYTES: usize = 64;

/// A request that can be part of a batch.
pub trait Batched: Question<Answer: Message> + Message {
    /// How many items it asks for, besides any that it names itself.
    fn items(&self, _: &Target) -> usize {
        0
    }

    /// Attributes can be of any size, so such a request is answered alone, and measured before the next is begun.
    fn returns_attributes(&self) -> bool {
        false
    }
}

impl Batched for RecommendRequest {
    fn items(&self, target: &Target) -> usize {
        let placements = target.route.iter().flat_map(|route| &route.arms).map(|arm| arm.placement.k);
        let k = placements.filter(|_| self.k == 0).max().unwrap_or(self.k);
        list_length(k).unwrap_or(0)
    }

    fn returns_attributes(&self) -> bool {
        !self.return_attributes.is_empty()
    }
}

impl Batched for RankRequest {
    fn returns_attributes(&self) -> bool {
        !self.return_attributes.is_empty()
    }
}

impl Batched for PredictRequest {}

/// A batch's answers, in order and in as few messages as hold them. An error counts its request's position from `first`.
pub fn answer_batch<Q: Batched>(
    access: Access,
    questions: Vec<Q>,
    first: usize,
) -> Result<impl Iterator<Item = Result<Vec<Q::Answer>>>> {
    check_count("the length of requests", questions.len())?;
    let nothing = questions.is_empty().then(|| Ok(Vec::new()));
    let find = move |address: Address<'_>| Target::find(&access, Q::TASK, address);
    Ok(Answers::new(questions.into_iter(), first, find, MESSAGE_BYTES).chain(nothing))
}

/// Neighbouring requests that share a target.
struct Chunk<Q> {
    first: usize,
    target: Target,
    questions: Vec<Q>,
    /// A forecast of the requests' and their answers' size.
    bytes: usize,
}

/// Yields the answers of one message at a time, and works no further ahead than it takes to fill that.
pub(super) struct Answers<Q: Batched, I, F> {
    questions: I,
    /// That of the next question.
    position: usize,
    find: F,
    message_bytes: usize,
    chunk_length: usize,
    queue: VecDeque<Chunk<Q>>,
    /// Each with the bytes that it takes in a message.
    answered: VecDeque<(Q::Answer, usize)>,
}

impl<Q: Batched, I: Iterator<Item = Q>, F: Fn(Address<'_>) -> Result<Target>> Answers<Q, I, F> {
    pub fn new(questions: I, first: usize, find: F, message_bytes: usize) -> Self {
        let count = questions.size_hint().1.unwrap_or(usize::MAX);
        let chunk_length = count.div_ceil(rayon::current_num_threads()).min(CHUNK_LENGTH);
        let (queue, answered) = Default::default();
        Self { questions, position: first, find, message_bytes, chunk_length, queue, answered }
    }

    /// Finding a target may load a model, so it is done here and not on the pool.
    fn fill_queue(&mut self) -> Result<()> {
        let threads = rayon::current_num_threads();
        let mut queued_bytes: usize = self.queue.iter().map(|chunk| chunk.bytes).sum();
        while self.queue.len() < threads * QUEUE_LENGTH
            && queued_bytes < threads * QUEUE_BYTES
            && let Some(question) = self.questions.next()
        {
            queued_bytes += self.enqueue(question)?;
            self.position += 1;
        }
        Ok(())
    }

    /// Returns the bytes that it is expected to take.
    fn enqueue(&mut self, question: Q) -> Result<usize> {
        let forecast = |target: &Target| question.encoded_len() + ITEM_BYTES * question.items(target);
        let target = match self.queue.back_mut().filter(|chunk| chunk.questions[0].address() == question.address()) {
            Some(chunk) => {
                let bytes = forecast(&chunk.target);
                let has_room = chunk.questions.len() < self.chunk_length && chunk.bytes + bytes <= CHUNK_BYTES;
                if has_room && !question.returns_attributes() && !chunk.questions[0].returns_attributes() {
                    chunk.questions.push(question);
                    chunk.bytes += bytes;
                    return Ok(bytes);
                }
                chunk.target.clone()
            }
            None => (self.find)(question.address()).map_err(|error| placed(error, self.position))?,
        };
        let bytes = forecast(&target);
        self.queue.push_back(Chunk { first: self.position, target, questions: vec![question], bytes });
        Ok(bytes)
    }

    /// Answers chunks from the front of the queue until the answers take more than `room`, and returns what they take.
    fn answer_queued(&mut self, room: usize) -> Result<usize> {
        let threads = rayon::current_num_threads().min(self.queue.len());
        let queue = Mutex::new(&mut self.queue);
        let taken = AtomicUsize::new(0);
        let next_chunk = || if taken.load(Ordering::Relaxed) <= room { queue.lock().pop_front() } else { None };
        let measured = |answer: Q::Answer| {
            let bytes = prost::encoding::message::encoded_len(1, &answer);
            taken.fetch_add(bytes, Ordering::Relaxed);
            (answer, bytes)
        };
        let answer = |Chunk { first, target, questions, .. }| {
            let answers = Q::answer_chunk(questions, &target, first);
            (first, answers.map(|answers| answers.into_iter().map(measured).collect::<Vec<_>>()))
        };
        let workers = (0..threads).into_par_iter().with_max_len(1);
        let mut chunks: Vec<_> = workers.flat_map_iter(|_| std::iter::from_fn(next_chunk).map(answer)).collect();
        chunks.sort_unstable_by_key(|(first, _)| *first);
        for (_, answers) in chunks {
            self.answered.extend(answers?);
        }
        Ok(taken.into_inner())
    }

    fn next_message(&mut self) -> Result<Option<Vec<Q::Answer>>> {
        let mut held: usize = self.answered.iter().map(|(_, bytes)| bytes).sum();
        while held <= self.message_bytes {
            self.fill_queue()?;
            if self.queue.is_empty() {
                break;
            }
            held += self.answer_queued(self.message_bytes - held)?;
        }
        let totals = self.answered.iter().scan(0, |total, (_, bytes)| {
            *total += bytes;
            Some(*total)
        });
        // An answer that is larger than a message goes alone.
        let fitting = totals.take_while(|&total| total <= self.message_bytes).count().max(1);
        Ok((!self.answered.is_empty()).then(|| self.answered.drain(..fitting).map(|(answer, _)| answer).collect()))
    }
}

impl<Q: Batched, I: Iterator<Item = Q>, F: Fn(Address<'_>) -> Result<Target>> Iterator for Answers<Q, I, F> {
    type Item = Result<Vec<Q::Answer>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_message().transpose()
    }
}
