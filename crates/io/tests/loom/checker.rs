//! Runs a model under loom.

/// Runs `model` in every interleaving that has at most `preemption_bound` preemptions.
/// `LOOM_MAX_PREEMPTIONS` overrides the bound; each increment multiplies the run time.
pub fn check_model(preemption_bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemption_bound);
    builder.check(model);
}
