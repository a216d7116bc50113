# %% [markdown]
# Other answers to this assignment, each with the outcome that it must get.

# %% setup=true
import numpy as np
import tensorflow as tf


def kernel(q):
    outer, middle, inner = (tf.nn.relu(edge - 3 * q) for edge in (3, 2, 1))
    return sum(c * v * v * v * v * v for c, v in [(1, outer), (-6, middle), (15, inner)])


def distances(points, radius):
    return tf.sqrt(sum(tf.square(x[:, None] - x) for x in tf.unstack(points, axis=1))) / radius


def pool_with(power, lengths, query, safe_log=True, lowest=-1e30, count=None):
    real = tf.sequence_mask(lengths, power.shape[1])[:, :, None]
    level = tf.where(real, tf.math.log(tf.where(real, power, 1.0) if safe_log else power), 0.0)
    count = count or tf.cast(lengths[:, None, None], tf.float32)
    centred = level - tf.reduce_sum(level, axis=1, keepdims=True) / count
    scores = tf.where(real, tf.reduce_sum(centred * query, axis=2, keepdims=True), -1e30)
    summary = tf.reduce_sum(tf.nn.softmax(scores, axis=1) * centred, axis=1)
    return tf.concat([summary, tf.reduce_max(tf.where(real, level, lowest), axis=1)], axis=1)


def encoder_with(w_in, w_state, bucket, mask_variance=True, hold_state=True):
    """Runs the loop over the padding too, and masks each step."""
    signature = [tf.TensorSpec([None, len(w_in)]), tf.TensorSpec([None])]

    @tf.function(input_signature=signature, jit_compile=True)
    def encode_padded(padded, mask):
        count = tf.reduce_sum(mask)
        centred = padded - tf.reduce_sum(padded, axis=0) / count
        squares = tf.square(centred) * (mask[:, None] if mask_variance else 1.0)
        drive = centred / tf.sqrt(tf.reduce_sum(squares, axis=0) / count + 1e-3) @ w_in
        state = total = tf.zeros(len(w_state))
        for t in tf.range(tf.shape(padded)[0]):
            change = 0.1 * (tf.tanh(drive[t] + tf.reduce_sum(w_state * state, axis=1)) - state)
            state += mask[t] * change if hold_state else change
            total += mask[t] * state * state
        return tf.concat([state, tf.sqrt(total / count)], axis=0)

    def encode(signal):
        size, signal = bucket(len(signal)), signal[: bucket(len(signal))]
        mask = (np.arange(size) < len(signal)).astype("float32")
        return encode_padded(np.pad(signal, [(0, size - len(signal)), (0, 0)]), mask)

    return encode


def next_512(length):
    return -(-length // 512) * 512


# %% task="fused_density" name="subtracts_its_own_share" expect="right"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    return tf.reduce_sum(masses * kernel(distances(points, radius)), 1) - masses * kernel(0.0)


# %% task="fused_density" name="distances_from_a_product" expect="right"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    scaled = (points - tf.reduce_mean(points, axis=0)) / radius
    norms = tf.reduce_sum(scaled * scaled, axis=1)
    squared = norms[:, None] + norms - 2 * tf.matmul(scaled, scaled, transpose_b=True)
    return tf.linalg.matvec(kernel(tf.sqrt(tf.nn.relu(squared))), masses) - masses * kernel(0.0)


# %% task="fused_density" name="keeps_the_norm" expect="slow"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    q = tf.norm(points[:, None] - points[None], axis=-1) / radius
    return tf.reduce_sum(masses * kernel(q) * (1 - tf.eye(len(points))), axis=1)


# %% task="fused_density" name="only_adds_jit_compile" expect="slow"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    all_q = tf.norm(points[:, None] - points[None], axis=-1) / radius
    pairs = tf.where((all_q < 1) & ~tf.eye(len(points), dtype=tf.bool))
    shares = tf.gather(masses, pairs[:, 1]) * kernel(tf.gather_nd(all_q, pairs))
    return tf.math.unsorted_segment_sum(shares, pairs[:, 0], len(points))


# %% task="fused_density" name="dense_without_xla" expect="slow"
@tf.function
def density(points, masses, radius):
    return tf.reduce_sum(masses * kernel(distances(points, radius)), 1) - masses * kernel(0.0)


# %% task="fused_density" name="takes_distance_zero_for_itself" expect="densities"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    q = distances(points, radius)
    return tf.reduce_sum(tf.where(q > 0, masses * kernel(q), 0.0), axis=1)


# %% task="fused_density" name="counts_itself" expect="densities"
@tf.function(jit_compile=True)
def density(points, masses, radius):
    return tf.reduce_sum(masses * kernel(distances(points, radius)), axis=1)


# %% task="masked_pool" name="pads_with_the_first_frame" expect="right"
def pool(power, lengths, query):
    real = tf.range(tf.shape(power)[1]) < lengths[:, None]
    level = tf.math.log(tf.where(real[:, :, None], power, power[:, :1]))
    weights = tf.cast(real, tf.float32)
    mean = tf.einsum("rt,rtb->rb", weights / tf.reduce_sum(weights, 1, keepdims=True), level)
    centred = level - mean[:, None]
    attention = tf.nn.softmax(tf.einsum("rtb,b->rt", centred, query) - 1e9 * (1 - weights))
    return tf.concat([tf.einsum("rt,rtb->rb", attention, centred), tf.reduce_max(level, 1)], 1)


# %% task="masked_pool" name="masks_only_after_the_logarithm" expect="gradients"
def pool(power, lengths, query):
    return pool_with(power, lengths, query, safe_log=False)


# %% task="masked_pool" name="zeros_win_the_maximum" expect="pooled"
def pool(power, lengths, query):
    return pool_with(power, lengths, query, lowest=0.0)


# %% task="masked_pool" name="divides_by_the_padded_length" expect="pooled"
def pool(power, lengths, query):
    return pool_with(power, lengths, query, count=power.shape[1])


# %% task="any_length" name="masks_each_step" expect="right"
def make_encoder(w_in, w_state):
    return encoder_with(w_in, w_state, next_512)


# %% task="any_length" name="compiles_each_length" expect="slow"
def make_encoder(w_in, w_state):
    return encoder_with(w_in, w_state, lambda length: length)


# %% task="any_length" name="padding_in_the_variance" expect="codes"
def make_encoder(w_in, w_state):
    return encoder_with(w_in, w_state, next_512, mask_variance=False)


# %% task="any_length" name="state_runs_on" expect="codes"
def make_encoder(w_in, w_state):
    return encoder_with(w_in, w_state, next_512, hold_state=False)


# %% task="any_length" name="cuts_off_long_signals" expect="codes"
def make_encoder(w_in, w_state):
    return encoder_with(w_in, w_state, lambda length: 2048)
