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

  // Scales each set of SDs so that the log of their total variance is linear in `deviation`. The Jacobian is 1.
  vector follow_totals(vector deviation, data vector centre, array[,,] int place, data array[,,,] real shape) {
    vector[size(deviation)] moved = deviation;
    for (t in 1:size(place)) {
      int q = 0;
      for (i in 1:size(place[t])) q += place[t, i, i] > 0;
      array[q] real left;
      real variance = 0;
      real shift = 0;
      for (i in 1:q) left[i] = exp(deviation[place[t, i, i]]);
      for (j in 1:q) {  // one column of Sigma's Cholesky factor at a time
        array[q] real column;
        for (i in j:q) {
          int at = place[t, i, j];
          column[i] = i == j ? left[i] : 0;
          if (at == 0) continue;
          shift += shape[t, 2, i, j] * deviation[at];
          if (i == j) continue;
          real half = 0.5 * (centre[at] + deviation[at]);
          column[i] = left[i] * tanh(half);
          left[i] /= cosh(half);
        }
        for (k in 1:q) {
          real weighted = 0;
          for (i in max(j, k):q) if (place[t, i, j] > 0) weighted += shape[t, 1, k, i] * column[i];
          variance += square(weighted);
        }
      }
      shift -= 0.5 * log(variance);
      for (i in 1:q) moved[place[t, i, i]] += shift;
    }
    return moved;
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
    return sparse_times(segment(entries, first, count), columns[first:(first + count - 1)], own_starts, x);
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

  // The same, in a basis in which the precision is diagonal: `spectrum`, plus `added` for all but the first L.
  tuple(vector, real) place_in_basis(data matrix basis, data matrix transposed, data vector spectrum, int L,
                                     real added, vector pull, vector z) {
    vector[size(z)] x = transposed * pull;
    real log_jacobian = 0;
    for (i in 1:size(z)) {
      real scale = inv_sqrt(spectrum[i] + (i > L ? added : 0));
      x[i] = scale * fma(scale, x[i], z[i]);
      log_jacobian += log(scale);
    }
    return (basis * x, log_jacobian);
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

  // The sums of squares within m patterns. The first few have these sizes, and the rest one entry each.
  vector pattern_squares(vector y, array[] int sizes, int m) {
    vector[m] sums;
    int done = 0;
    for (p in 1:size(sizes)) {
      sums[p] = dot_self(segment(y, done + 1, sizes[p]));
      done += sizes[p];
    }
    if (m > size(sizes)) sums[(size(sizes) + 1):m] = square(tail(y, m - size(sizes)));
    return sums;
  }

  // The model: the log density of z and the data.
  real log_joint(
      vector z, data int P, data int n_scalars, data vector centre, data real log_volume,
      data array[] int warped, data array[,] real warp_shape, data vector rotation_entries,
      data array[] int rotation_columns, data array[] int rotation_starts, data int n_totals,
      data array[,,] int totalled, data array[,,,] real total_shape, data array[] int range,
      data vector low, data vector high, data int B, data array[] int n_levels,
      data array[] int n_varying, data array[] int before, data array[,] int sd,
      data array[,] int partial, data int n_sampled_blocks, data int U, data int n_joint_blocks,
      data int n_joint, data int L, data array[] int lifted, data array[,] real lifted_prior,
      data matrix joint_curvature, data int n_basis, data matrix joint_basis,
      data matrix joint_transposed, data matrix joint_turn, data vector joint_spectrum,
      data vector level_curvature, data vector pull, data int noise_index, data real noise_reference,
      data int n_stretched, data vector coupling_entries, data array[] int coupling_columns,
      data array[] int coupling_starts, data vector stretch_in_entries,
      data array[] int stretch_in_columns, data array[] int stretch_in_starts,
      data vector stretch_out_entries, data array[] int stretch_out_columns,
      data array[] int stretch_out_starts, data int n_widened, data array[] int moved,
      data array[] int spreads, data matrix widening_in, data matrix widening_out,
      data vector prior_share, data vector base_share, data matrix spread_shares, data array[] int kernel,
      data array[,] real argument, data array[] int divisor, data real prior_constant, data int K,
      data array[] int b_index, data int sigma_index, data vector estimate, data matrix design_root,
      data vector residual, data real n_rows, data real likelihood_constant, data vector cross_entries,
      data array[] int cross_columns, data array[] int cross_starts, data matrix cross_dense,
      data vector score, data int n_tiers, data array[] int n_above, data array[] int levels_before,
      data array[] int patterns_before, data array[] int n_shared, data int most_parents,
      data array[] int level_pattern, data array[] int pattern_size, data vector pattern_count,
      data vector level_fronts, data int n_pulls, data vector folding_entries,
      data array[] int folding_columns, data array[] int folding_starts, data vector level_cross_entries,
      data array[] int level_cross_columns, data array[] int level_cross_starts,
      data matrix level_cross_dense, data vector members_entries, data array[] int members_columns,
      data array[] int members_starts, data vector families_entries, data array[] int families_columns,
      data array[] int families_starts) {
    real log_density = 0;
    // z is close to a standard normal; `value` holds the model's own parameters.
    tuple(vector[n_scalars], real) scalars = warp(head(z, n_scalars), warped, warp_shape);
    vector[P] deviation = sparse_times(rotation_entries, rotation_columns, rotation_starts, scalars.1);
    log_density += scalars.2 + log_volume;

    if (n_totals > 0) deviation = follow_totals(deviation, centre, totalled, total_shape);

    vector[P] theta = centre + deviation;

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
      vector[n_joint] joint_pull = head(pull, n_joint) - sparse_rows_times(coupling_entries, coupling_columns, coupling_starts, x, 0, n_joint);
      for (i in 1:L) joint_pull[i] += lifted_prior[2, i] * square(noise);
      tuple(vector[n_joint], real) placed;
      if (n_basis > 0) {
        placed = place_in_basis(joint_basis, joint_transposed, joint_spectrum, L, precision[1, 1, 1], joint_pull,
                                joint_turn * head(latent, n_joint));
      } else {
        matrix[n_joint, n_joint] total = joint_curvature;
        for (i in 1:L) total[i, i] += lifted_prior[1, i] * square(noise);
        for (b in 1:n_joint_blocks) {
          for (i in 1:n_varying[b]) for (j in 1:n_varying[b]) {
            real added = precision[b, i, j] * square(noise);
            for (level in (L + before[b] + 1):(L + before[b] + n_levels[b])) {
              total[level + (i - 1) * n_levels[b], level + (j - 1) * n_levels[b]] += added;
            }
          }
        }
        placed = place_jointly(total, joint_pull, head(latent, n_joint));
      }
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

    if (n_widened > 0) {  // coefficients are as wide as the SDs make them
      vector[n_widened] width = inv_sqrt(
        prior_share + (1 - prior_share) ./ (base_share + spread_shares * square(value[spreads])));
      value[moved] += widening_out * ((width - 1) .* (widening_in * deviation[moved]));
      log_density += sum(log(width));
    }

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
    if (U > 0) squares += dot_product(effects, (rows(cross_dense) > 0 ? cross_dense * d_and_effects
        : sparse_times(cross_entries, cross_columns, cross_starts, d_and_effects)) - 2 * score);

    if (n_tiers > 0) {  // the last blocks' effects, integrated out exactly from the innermost
      vector[1 + K + U] inputs = sparse_times(folding_entries, folding_columns, folding_starts, append_row(1, d_and_effects));
      vector[n_pulls] pulls = (rows(level_cross_dense) > 0 ? level_cross_dense * inputs
        : sparse_times(level_cross_entries, level_cross_columns, level_cross_starts, inputs));
      int deepest = n_above[1] + n_varying[B];
      array[entry(deepest, deepest)] vector[most_parents] passed_front;
      array[deepest] vector[most_parents] passed_pull;
      int entries_done = 0;
      int pulls_done = 0;
      for (t in 1:n_tiers) {
        int b = B + 1 - t;
        int a = n_above[t];
        int q = n_varying[b];
        int m = patterns_before[t + 1] - patterns_before[t];
        int n = levels_before[t + 1] - levels_before[t];
        array[n] int pattern = level_pattern[(levels_before[t] + 1):levels_before[t + 1]];
        array[entry(a + q, a + q)] vector[m] front;
        array[a + q] vector[n] own_pull;
        for (i in 1:(a + q)) {
          if (i > a) {
            own_pull[i] = segment(pulls, pulls_done + 1, n);
            pulls_done += n;
          } else own_pull[i] = rep_vector(0 * sigma, n);
          if (t > 1) own_pull[i] += head(passed_pull[i], n);
          for (j in 1:i) {
            real added = j > a ? precision[b, i - a, j - a] * square(sigma) : 0;
            vector[m] total = segment(level_fronts, entries_done + 1, m) + added;
            if (t > 1) total += head(passed_front[entry(i, j)], m);
            front[entry(i, j)] = total;
            entries_done += m;
          }
        }
        for (back in 1:q) {
          int k = a + q + 1 - back;
          vector[m] scale = -1 ./ front[entry(k, k)];
          squares += dot_product(scale,
            pattern_squares(own_pull[k], segment(pattern_size, patterns_before[t] + 1, n_shared[t]), m));
          log_density += n_levels[b] * (log(sigma) + 0.5 * log(2 * pi()))
            - 0.5 * dot_product(segment(pattern_count, patterns_before[t] + 1, m), log(front[entry(k, k)]));
          for (i in 1:(k - 1)) {
            vector[m] ratio = front[entry(k, i)] .* scale;
            vector[n] own_ratio = ratio[pattern];
            vector[n] rest = fma(own_ratio, own_pull[k], own_pull[i]);
            own_pull[i] = rest;
            for (j in 1:i) {
              vector[m] total = fma(ratio, front[entry(k, j)], front[entry(i, j)]);
              front[entry(i, j)] = total;
            }
          }
        }
        for (i in 1:a) {
          int n_next = levels_before[t + 2] - levels_before[t + 1];
          int m_next = patterns_before[t + 2] - patterns_before[t + 1];
          passed_pull[i, 1:n_next] = sparse_rows_times(members_entries, members_columns, members_starts,
            own_pull[i], levels_before[t + 1], n_next);
          for (j in 1:i) {
            passed_front[entry(i, j), 1:m_next] = sparse_rows_times(families_entries, families_columns, families_starts,
              front[entry(i, j)], patterns_before[t + 1], m_next);
          }
        }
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
  int n_totals;  // sets of SDs that add up to a well-known variance
  int n_shares;
  array[n_totals, n_shares, n_shares] int totalled;
  array[n_totals, 2, n_shares, n_shares] real total_shape;
  array[P] int range;  // 0 free, 1 above low, 2 below high, 3 between, 4 ordered
  vector[P] low;
  vector[P] high;
  int B;  // blocks of effects: one for each grouping factor or smooth
  array[B] int n_levels;
  array[B] int n_varying;  // coefficients of each level
  array[B] int before;  // effects in earlier blocks
  array[B, max(n_varying)] int sd;  // where in `value` the SDs are
  array[B, max(n_varying) * max(n_varying)] int partial;  // and the correlations
  int n_sampled_blocks;  // any block after them has clusters, or is integrated out
  int U;  // their effects
  int n_joint_blocks;
  int n_joint;
  int L;  // coefficients placed jointly with those blocks
  array[L] int lifted;
  array[2, L] real lifted_prior;
  matrix[n_joint, n_joint] joint_curvature;
  int n_basis;  // n_joint, if one basis suits every SD
  matrix[n_basis, n_basis] joint_basis;
  matrix[n_basis, n_basis] joint_transposed;
  matrix[n_basis, n_basis] joint_turn;
  vector[n_basis] joint_spectrum;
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
  int n_widened;  // directions of the coefficients
  int n_moved;
  int n_spreads;
  array[n_moved] int moved;
  array[n_spreads] int spreads;
  matrix[n_widened, n_moved] widening_in;
  matrix[n_moved, n_widened] widening_out;
  vector[n_widened] prior_share;
  vector[n_widened] base_share;
  matrix[n_widened, n_spreads] spread_shares;
  array[P] int kernel;  // each parameter's prior; 0 is flat or constant
  array[P, 4] real argument;
  array[P] int divisor;
  real prior_constant;  // normalises all the priors, truncation included
  int K;  // coefficients
  array[K] int b_index;
  int sigma_index;  // 0 when the standard errors are known
  vector[K] estimate;  // by least squares
  int n_root;  // K + 1, or the rows if they are fewer
  matrix[n_root, K] design_root;  // R of the design's QR decomposition
  vector[n_root] residual;  // of least squares, rotated by Q
  real n_rows;  // or their total weight
  real likelihood_constant;
  int cross_size;  // (2 Z'X, Z'Z)
  vector[cross_size] cross_entries;
  array[cross_size] int cross_columns;
  array[U + 1] int cross_starts;
  array[2] int cross_shape;  // zeros if it is given as sparse
  matrix[cross_shape[1], cross_shape[2]] cross_dense;
  vector[U] score;  // Z'r
  int n_tiers;  // nested blocks that are integrated out
  array[n_tiers] int n_above;  // enclosing coefficients
  array[n_tiers + 1] int levels_before;  // like ones are merged
  array[n_tiers + 1] int patterns_before;  // with one Z'Z
  array[n_tiers] int n_shared;  // by levels
  int most_parents;
  array[levels_before[n_tiers + 1]] int level_pattern;
  array[patterns_before[n_tiers + 1]] int pattern_size;
  vector[patterns_before[n_tiers + 1]] pattern_count;
  int n_front_entries;
  vector[n_front_entries] level_fronts;  // Z'Z
  int n_pulls;
  int folding_size;  // adds what acts alike
  vector[folding_size] folding_entries;
  array[folding_size] int folding_columns;
  array[1 + K + U + 1] int folding_starts;
  int level_cross_size;  // Z'(r, -X, -Z)
  vector[level_cross_size] level_cross_entries;
  array[level_cross_size] int level_cross_columns;
  array[n_pulls + 1] int level_cross_starts;
  array[2] int level_cross_shape;  // zeros if it is given as sparse
  matrix[level_cross_shape[1], level_cross_shape[2]] level_cross_dense;
  int members_size;  // the levels within each
  vector[members_size] members_entries;
  array[members_size] int members_columns;
  array[levels_before[n_tiers + 1] + 1] int members_starts;
  int families_size;  // their patterns
  vector[families_size] families_entries;
  array[families_size] int families_columns;
  array[patterns_before[n_tiers + 1] + 1] int families_starts;
}
parameters {
  vector[D] z;
}
model {
  target += log_joint(z,
      P, n_scalars, centre, log_volume, warped, warp_shape, rotation_entries, rotation_columns,
      rotation_starts, n_totals, totalled, total_shape, range, low, high, B, n_levels, n_varying, before,
      sd, partial, n_sampled_blocks, U, n_joint_blocks, n_joint, L, lifted, lifted_prior, joint_curvature,
      n_basis, joint_basis, joint_transposed, joint_turn, joint_spectrum, level_curvature, pull,
      noise_index, noise_reference, n_stretched, coupling_entries, coupling_columns, coupling_starts,
      stretch_in_entries, stretch_in_columns, stretch_in_starts, stretch_out_entries, stretch_out_columns,
      stretch_out_starts, n_widened, moved, spreads, widening_in, widening_out, prior_share, base_share,
      spread_shares, kernel, argument, divisor, prior_constant, K, b_index, sigma_index, estimate,
      design_root, residual, n_rows, likelihood_constant, cross_entries, cross_columns, cross_starts,
      cross_dense, score, n_tiers, n_above, levels_before, patterns_before, n_shared, most_parents,
      level_pattern, pattern_size, pattern_count, level_fronts, n_pulls, folding_entries, folding_columns,
      folding_starts, level_cross_entries, level_cross_columns, level_cross_starts, level_cross_dense,
      members_entries, members_columns, members_starts, families_entries, families_columns,
      families_starts);
}
