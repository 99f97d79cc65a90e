// Written by bglm. Sizes, priors and the model's geometry arrive as data (see `bglm standata`), so this
// program serves every model of its shape. All constants are kept: it integrates to the marginal likelihood.
functions {
  // Draws out the tails of the coordinates that need it; with the log Jacobian.
  tuple(vector, real) warp(vector z, array[] int which, data array[,] real shape) {
    vector[size(z)] warped = z;
    real log_jacobian = 0;
    for (k in 1:size(which)) {
      real x = z[which[k]];
      real left = log1p_exp(-x);
      real right = log1p_exp(x);
      array[4] real c = shape[k];
      warped[which[k]] = c[1] + c[2] * x - c[3] * square(left) + c[4] * square(right);
      log_jacobian += log(c[2] + 2 * (c[3] * left * inv_logit(-x) + c[4] * right * inv_logit(x)));
    }
    return (warped, log_jacobian);
  }

  // A sparse matrix, in compressed rows, times x.
  vector sparse_times(data vector entries, data array[] int columns, data array[] int starts, vector x) {
    if (size(entries) == 0) return zeros_vector(size(starts) - 1);
    return csr_matrix_times_vector(size(starts) - 1, size(x), entries, columns, starts, x);
  }

  // Maps each unbounded coordinate into its parameter's range; with the log Jacobian.
  tuple(vector, real) constrain(vector theta, array[] int range, data vector low, data vector high) {
    vector[size(theta)] value = theta;
    real log_jacobian = 0;
    for (i in 1:size(theta)) {
      if (range[i] == 0) continue;
      if (range[i] == 3) {
        value[i] = low[i] + (high[i] - low[i]) * inv_logit(theta[i]);
        log_jacobian += log(high[i] - low[i]) + theta[i] - 2 * log1p_exp(theta[i]);
      } else {
        if (range[i] == 1) value[i] = low[i] + exp(theta[i]);
        else if (range[i] == 2) value[i] = high[i] - exp(theta[i]);
        else value[i] = value[i - 1] + exp(theta[i]);  // ordered thresholds
        log_jacobian += theta[i];
      }
    }
    return (value, log_jacobian);
  }

  // The Cholesky factor of a correlation matrix. `partial` locates its partial correlations in `value`,
  // for the lower triangle by rows; 0 stands for an uncorrelated pair.
  matrix correlation_root(vector value, array[] int partial, int n) {
    matrix[n, n] root = rep_matrix(0, n, n);
    int pair = 0;
    for (i in 1:n) {
      real left = 1;
      for (j in 1:(i - 1)) {
        pair += 1;
        if (partial[pair] > 0) {
          root[i, j] = value[partial[pair]] * left;
          left *= sqrt(1 - square(value[partial[pair]]));
        }
      }
      root[i, i] = left;
    }
    return root;
  }

  // The inverse of a block's covariance matrix, and the log normalising constant of one level.
  tuple(matrix, real) block_precision(vector value, array[] int sd, array[] int partial, int q) {
    real log_constant = 0;
    matrix[q, q] root = correlation_root(value, partial, q);
    matrix[q, q] inverse_root;
    matrix[q, q] precision;
    for (j in 1:q) {
      for (i in j:q) {
        real rest = i == j ? 1 / value[sd[j]] : 0;
        for (k in j:(i - 1)) rest -= root[i, k] * inverse_root[k, j];
        inverse_root[i, j] = rest / root[i, i];
      }
      log_constant += log(inverse_root[j, j]) - 0.5 * log(2 * pi());
      for (i in 1:j) {
        real total = 0;
        for (k in j:q) total += inverse_root[k, i] * inverse_root[k, j];
        precision[i, j] = total;
        precision[j, i] = total;
      }
    }
    return (precision, log_constant);
  }

  // Where entry (i, j) of a lower triangle is kept.
  int entry(int i, int j) {
    return (i * (i - 1)) %/% 2 + j;
  }

  // Cholesky factors of curvature + precision for all n levels at once: entry (i, j) is a vector over levels.
  array[] vector level_roots(data vector curvature, int skipped, matrix precision, int n) {
    int q = rows(precision);
    array[entry(q, q)] vector[n] root;
    for (i in 1:q) {
      for (j in 1:i) {
        vector[n] rest = segment(curvature, skipped + (entry(i, j) - 1) * n + 1, n) + precision[i, j];
        for (k in 1:(j - 1)) rest -= root[entry(i, k)] .* root[entry(j, k)];
        if (i == j) root[entry(i, j)] = sqrt(rest);
        else root[entry(i, j)] = rest ./ root[entry(j, j)];
      }
    }
    return root;
  }

  // Solves root * y = pull for every level; both hold q coefficients of n levels each.
  array[] vector level_solve(array[] vector root, vector pull, int q, int n) {
    array[q] vector[n] y;
    for (i in 1:q) {
      vector[n] rest = segment(pull, (i - 1) * n + 1, n);
      for (k in 1:(i - 1)) rest -= root[entry(i, k)] .* y[k];
      y[i] = rest ./ root[entry(i, i)];
    }
    return y;
  }

  // n rows of a sparse matrix, after the first `skipped`, times x.
  vector sparse_rows_times(data vector entries, data array[] int columns, data array[] int starts, vector x,
                           int skipped, int n) {
    int first = starts[skipped + 1];
    int count = starts[skipped + n + 1] - first;
    array[n + 1] int own_starts;
    if (count == 0) return zeros_vector(n);
    for (i in 1:(n + 1)) own_starts[i] = starts[skipped + i] - first + 1;
    return sparse_times(segment(entries, first, count), segment(columns, first, count), own_starts, x);
  }

  // The upper triangle of the matrix for which root' * root = precision.
  matrix upper_root(matrix precision) {
    matrix[rows(precision), rows(precision)] root;
    for (i in 1:rows(precision)) for (j in 1:i) {
      real rest = precision[i, j] - dot_product(root[1:(j - 1), i], root[1:(j - 1), j]);
      root[j, i] = i == j ? sqrt(rest) : rest / root[j, j];
    }
    return root;
  }

  // The point that z stands for under a normal with this precision, whose mean is precision \ pull; with the
  // log Jacobian.
  tuple(vector, real) place_jointly(matrix precision, vector pull, vector z) {
    int n = size(z);
    matrix[n, n] root = upper_root(precision);
    vector[n] x;
    real log_jacobian = 0;
    for (i in 1:n) {
      x[i] = (pull[i] - dot_product(root[1:(i - 1), i], head(x, i - 1))) / root[i, i];
      log_jacobian -= log(root[i, i]);
    }
    for (back in 1:n) {
      int i = n + 1 - back;
      x[i] = (x[i] + z[i] - dot_product(root[i, (i + 1):n], tail(x, n - i))) / root[i, i];
    }
    return (x, log_jacobian);
  }

  // The same for each of n levels by itself.
  tuple(vector, real) place_levels(data vector curvature, int taken, matrix precision, vector pull, vector z,
                                   int n) {
    int q = rows(precision);
    array[entry(q, q)] vector[n] root = level_roots(curvature, taken, precision, n);
    array[q] vector[n] u = level_solve(root, pull, q, n);
    vector[q * n] x;
    real log_jacobian = 0;
    for (back in 1:q) {
      int i = q + 1 - back;
      vector[n] rest = u[i] + segment(z, (i - 1) * n + 1, n);
      for (k in (i + 1):q) rest -= root[entry(k, i)] .* u[k];
      u[i] = rest ./ root[entry(i, i)];
      x[((i - 1) * n + 1):(i * n)] = u[i];
      log_jacobian -= sum(log(root[entry(i, i)]));
    }
    return (x, log_jacobian);
  }

  // A prior's log density, less its constant.
  real prior_kernel(real x, int kernel, data real a, data real b, data real c, data real d) {
    if (kernel == 1) return -0.5 * square((x - a) / b);  // normal
    if (kernel == 2) return -0.5 * (a + 1) * log1p(square((x - b) / c) / a);  // student_t
    if (kernel == 3) return (x - a) / b - 2 * log1p_exp((x - a) / b);  // logistic
    if (kernel == 4) return -abs(x - a) / b;  // double_exponential
    if (kernel == 5) return -0.5 * square((log(x) - a) / b) - log(x);  // lognormal
    if (kernel == 6) return (a - 1) * log(x) - b * x;  // gamma
    if (kernel == 7) return -(a + 1) * log(x) - b / x;  // inv_gamma
    if (kernel == 8) return (a - 1) * log(x - c) + (b - 1) * log(d - x);  // beta, stretched over (c, d)
    if (kernel == 9) return 0;  // uniform
    return 0;
  }

  // The model: the log density of z and the data.
  real log_joint(
      vector z, data int P, data int n_scalars, data vector centre, data real log_volume,
      data array[] int warped, data array[,] real warp_shape, data vector rotation_entries,
      data array[] int rotation_columns, data array[] int rotation_starts, data array[] int range,
      data vector low, data vector high, data int B, data array[] int n_levels,
      data array[] int n_varying, data array[] int before, data array[,] int sd,
      data array[,] int partial, data int n_sampled_blocks, data int U, data int n_joint_blocks,
      data int n_joint, data int L, data array[] int lifted, data array[,] real lifted_prior,
      data matrix joint_curvature, data vector level_curvature, data vector pull, data int noise_index,
      data real noise_reference, data int n_stretched, data vector coupling_entries,
      data array[] int coupling_columns, data array[] int coupling_starts, data vector stretch_in_entries,
      data array[] int stretch_in_columns, data array[] int stretch_in_starts,
      data vector stretch_out_entries, data array[] int stretch_out_columns,
      data array[] int stretch_out_starts, data array[] int kernel, data array[,] real argument,
      data array[] int divisor, data real prior_constant, data int K, data array[] int b_index,
      data int sigma_index, data vector estimate, data matrix design_root, data vector residual,
      data real n_rows, data real likelihood_constant, data vector cross_entries,
      data array[] int cross_columns, data array[] int cross_starts, data vector score,
      data int n_integrated, data vector level_count, data vector level_gram, data vector level_score,
      data vector level_cross_entries, data array[] int level_cross_columns,
      data array[] int level_cross_starts) {
    real log_density = 0;
    // z is close to a standard normal; `value` holds the model's own parameters.
    tuple(vector[n_scalars], real) scalars = warp(head(z, n_scalars), warped, warp_shape);
    vector[P] deviation = sparse_times(rotation_entries, rotation_columns, rotation_starts, scalars.1);
    vector[P] theta = centre + deviation;
    log_density += scalars.2 + log_volume;

    tuple(vector[P], real) constrained = constrain(theta, range, low, high);
    vector[P] value = constrained.1;
    log_density += constrained.2;

    array[B] matrix[max(n_varying), max(n_varying)] precision;
    for (b in 1:B) {
      int q = n_varying[b];
      tuple(matrix[q, q], real) inverted = block_precision(value, sd[b], partial[b], q);
      precision[b, 1:q, 1:q] = inverted.1;
      log_density += n_levels[b] * inverted.2;
    }

    // Effects are placed at their approximate mean and scale given the SDs, which leaves no funnel.
    vector[P + U] x = append_row(deviation, zeros_vector(U));
    vector[L + U] latent = tail(z, L + U);
    real noise = 1;
    if (n_stretched > 0) {
      vector[n_stretched] along = sparse_times(stretch_in_entries, stretch_in_columns, stretch_in_starts, latent);
      latent += sparse_times(stretch_out_entries, stretch_out_columns, stretch_out_starts, along);
    }
    if (noise_index > 0) {
      noise = value[noise_index] / noise_reference;
      latent *= noise;
      log_density += (L + U) * log(noise);
    }
    if (n_joint_blocks > 0) {  // blocks with few levels, together with the coefficients that they blur
      matrix[n_joint, n_joint] total = joint_curvature;
      vector[n_joint] joint_pull = head(pull, n_joint) - sparse_rows_times(coupling_entries, coupling_columns, coupling_starts, x, 0, n_joint);
      for (i in 1:L) {
        total[i, i] += lifted_prior[1, i] * square(noise);
        joint_pull[i] += lifted_prior[2, i] * square(noise);
      }
      for (b in 1:n_joint_blocks) {
        for (i in 1:n_varying[b]) for (j in 1:n_varying[b]) {
          real added = precision[b, i, j] * square(noise);
          for (level in (L + before[b] + 1):(L + before[b] + n_levels[b])) {
            total[level + (i - 1) * n_levels[b], level + (j - 1) * n_levels[b]] += added;
          }
        }
      }
      tuple(vector[n_joint], real) placed = place_jointly(total, joint_pull, head(latent, n_joint));
      log_density += placed.2;
      for (i in 1:L) {
        x[lifted[i]] = placed.1[i];
        value[lifted[i]] += placed.1[i];
      }
      x[(P + 1):(P + n_joint - L)] = tail(placed.1, n_joint - L);
    }
    int taken = 0;
    for (b in 1:n_sampled_blocks) {
      int n = n_levels[b];
      int q = n_varying[b];
      int start = P + before[b];
      if (b > n_joint_blocks) {
        int skipped = L + before[b];
        vector[q * n] own_pull = segment(pull, skipped + 1, q * n)
          - sparse_rows_times(coupling_entries, coupling_columns, coupling_starts, x, skipped, q * n);
        vector[q * n] own_latent = segment(latent, skipped + 1, q * n);
        matrix[q, q] own_precision = precision[b, 1:q, 1:q] * square(noise);
        tuple(vector[q * n], real) placed
          = place_levels(level_curvature, taken, own_precision, own_pull, own_latent, n);
        x[(start + 1):(start + q * n)] = placed.1;
        log_density += placed.2;
        taken += entry(q, q) * n;
      }
      for (i in 1:q) for (j in 1:i) {  // each level's effects are normal(0, Sigma)
        log_density += (i == j ? -0.5 : -1) * precision[b, i, j]
          * dot_product(segment(x, start + (i - 1) * n + 1, n), segment(x, start + (j - 1) * n + 1, n));
      }
    }
    vector[U] effects = tail(x, U);

    // Priors. One with a divisor is the prior of the ratio.
    log_density += prior_constant;
    for (i in 1:P) {
      if (kernel[i] == 0) continue;
      real ratio = value[i];
      if (divisor[i] > 0) {
        ratio /= value[divisor[i]];
        log_density += -log(value[divisor[i]]);
      }
      log_density += prior_kernel(ratio, kernel[i], argument[i, 1], argument[i, 2], argument[i, 3], argument[i, 4]);
    }

    // The normal likelihood, from sufficient statistics.
    real sigma = sigma_index > 0 ? value[sigma_index] : 1;
    vector[K] d = value[b_index] - estimate;
    real squares = dot_self(K > 0 ? residual - design_root * d : residual);

    vector[K + U] d_and_effects = append_row(d, effects);
    if (U > 0) squares += dot_product(effects, sparse_times(cross_entries, cross_columns, cross_starts, d_and_effects) - 2 * score);

    if (n_integrated > 0) {  // the last block's effects, integrated out exactly
      int q = n_varying[B];
      matrix[q, q] own_precision = precision[B, 1:q, 1:q] * square(sigma);
      vector[size(level_score)] own_pull = level_score - sparse_times(level_cross_entries, level_cross_columns, level_cross_starts, d_and_effects);
      array[entry(q, q)] vector[n_integrated] root = level_roots(level_gram, 0, own_precision, n_integrated);
      array[q] vector[n_integrated] explained = level_solve(root, own_pull, q, n_integrated);
      for (i in 1:q) {
        squares -= dot_self(explained[i]);
        log_density += n_levels[B] * (log(sigma) + 0.5 * log(2 * pi()))
          - dot_product(level_count, log(root[entry(i, i)]));
      }
    }

    log_density += likelihood_constant - n_rows * log(sigma) - 0.5 * squares / square(sigma);
    return log_density;
  }
}
data {
  int D;  // the size of z
  int P;  // scalar parameters: coefficients, SDs, sigma and the like
  int n_scalars;  // the entries of z that stand for them
  vector[P] centre;  // near the posterior mode
  real log_volume;
  int n_warped;
  array[n_warped] int warped;
  array[n_warped, 4] real warp_shape;
  int rotation_size;  // a root of their approximate covariance
  vector[rotation_size] rotation_entries;
  array[rotation_size] int rotation_columns;
  array[P + 1] int rotation_starts;
  array[P] int range;  // 0 free, 1 above low, 2 below high, 3 between, 4 ordered
  vector[P] low;
  vector[P] high;
  int B;  // blocks of effects: one for each grouping factor or smooth
  array[B] int n_levels;
  array[B] int n_varying;  // coefficients of each level
  array[B] int before;  // effects in earlier blocks
  array[B, max(n_varying)] int sd;  // where in `value` the SDs are
  array[B, max(n_varying) * max(n_varying)] int partial;  // and the correlations
  int n_sampled_blocks;  // any block after them is integrated out
  int U;  // their effects
  int n_joint_blocks;
  int n_joint;
  int L;  // coefficients placed jointly with those blocks
  array[L] int lifted;
  array[2, L] real lifted_prior;
  matrix[n_joint, n_joint] joint_curvature;
  int n_level_entries;
  vector[n_level_entries] level_curvature;
  vector[L + U] pull;  // with the curvatures, a normal guess at the likelihood
  int noise_index;  // a Gaussian sigma, which scales that guess
  real noise_reference;
  int n_stretched;
  int coupling_size;  // how earlier entries of x shift the pull
  vector[coupling_size] coupling_entries;
  array[coupling_size] int coupling_columns;
  array[L + U + 1] int coupling_starts;
  int stretch_in_size;  // wide directions of crossed factors
  vector[stretch_in_size] stretch_in_entries;
  array[stretch_in_size] int stretch_in_columns;
  array[n_stretched + 1] int stretch_in_starts;
  int stretch_out_size;
  vector[stretch_out_size] stretch_out_entries;
  array[stretch_out_size] int stretch_out_columns;
  array[L + U + 1] int stretch_out_starts;
  array[P] int kernel;  // each parameter's prior; 0 is flat or constant
  array[P, 4] real argument;
  array[P] int divisor;
  real prior_constant;  // normalises all the priors, truncation included
  int K;  // coefficients
  array[K] int b_index;
  int sigma_index;  // 0 when the standard errors are known
  vector[K] estimate;  // by least squares
  matrix[K + 1, K] design_root;  // R of the design's QR decomposition
  vector[K + 1] residual;  // of least squares, rotated by Q
  real n_rows;  // or their total weight
  real likelihood_constant;
  int cross_size;  // (2 Z'X, Z'Z)
  vector[cross_size] cross_entries;
  array[cross_size] int cross_columns;
  array[U + 1] int cross_starts;
  vector[U] score;  // Z'r
  int n_integrated;  // levels integrated out, after merging like ones
  vector[n_integrated] level_count;
  vector[n_integrated * entry(n_varying[B], n_varying[B])] level_gram;
  vector[n_integrated * n_varying[B]] level_score;
  int level_cross_size;  // their (Z'X, Z'Z)
  vector[level_cross_size] level_cross_entries;
  array[level_cross_size] int level_cross_columns;
  array[n_integrated * n_varying[B] + 1] int level_cross_starts;
}
parameters {
  vector[D] z;
}
model {
  target += log_joint(z,
      P, n_scalars, centre, log_volume, warped, warp_shape, rotation_entries, rotation_columns,
      rotation_starts, range, low, high, B, n_levels, n_varying, before, sd, partial, n_sampled_blocks, U,
      n_joint_blocks, n_joint, L, lifted, lifted_prior, joint_curvature, level_curvature, pull,
      noise_index, noise_reference, n_stretched, coupling_entries, coupling_columns, coupling_starts,
      stretch_in_entries, stretch_in_columns, stretch_in_starts, stretch_out_entries, stretch_out_columns,
      stretch_out_starts, kernel, argument, divisor, prior_constant, K, b_index, sigma_index, estimate,
      design_root, residual, n_rows, likelihood_constant, cross_entries, cross_columns, cross_starts,
      score, n_integrated, level_count, level_gram, level_score, level_cross_entries, level_cross_columns,
      level_cross_starts);
}
