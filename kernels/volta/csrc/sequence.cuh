// A block's sequence and head: where its rows lie, and which see which.
//
// The grid is (128 owned rows, head, sequence), and rows are numbered in reading order. WIDTH, the features of all
// heads, is a macro that the compiler is given.
#pragma once

#include "fragments.cuh"

constexpr float TO_LOG2 = 1.44269504f / 8;  // scores are scaled by 1 / sqrt(SIZE), and exponentials are in base 2

// The arguments that all three kernels end with.
struct Call {
    const int *cu_seqlens, *prefixes;
    int prefix, window, tokens;
    float scale;
    const unsigned long long* keys;
    unsigned long long site;
    unsigned threshold;
    float keep_scale;
};

// Read afresh each time. What follows from it is cheap to compute again, and the walk has no registers to keep it in.
DEVICE int head() {
    int index;
    asm volatile("mov.u32 %0, %%ctaid.y;" : "=r"(index));
    return index;
}

// The head's columns in the `part`-th of the `parts` matrices that lie side by side.
struct Rows {
    const Half* matrix;
    int part = 0, parts = 1;

    // Counted in chunks, all of a V100's memory fits an int.
    DEVICE Chunk& at(int token, int chunk) const {
        return ((Chunk*)matrix)[(token * parts + part) * (WIDTH / 8) + head() * CHUNKS + chunk];
    }
};

DEVICE int in_statistics(const Call& call, int token) { return head() * call.tokens + token; }

struct Span {
    int first, last;
};

struct Sequence {
    int start, length, prefix, window, origin, step;

    DEVICE Sequence(const Call& call) : start(call.cu_seqlens[blockIdx.z]), window(call.window) {
        const int own = call.prefix ? call.prefix : call.prefixes[blockIdx.z];
        length = call.cu_seqlens[blockIdx.z + 1] - start, prefix = abs(own);
        origin = own < 0 ? start + length - 1 : start, step = own < 0 ? -1 : 1;
    }

    DEVICE int token(int index) const { return origin + step * index; }

    // The rule of kernels/contract/mask.py: the keys that a query sees, or the queries that see a key.
    template <bool OF_KEY>
    DEVICE Span span(int index) const {
        const int first = max(index - window, 0), last = min(index + window, length - 1);
        if (index >= length) return {0, -1};
        return OF_KEY ? Span{index < prefix ? first : index, last} : Span{first, min(max(index, prefix - 1), last)};
    }

    // Zeros beyond the sequence.
    DEVICE void load(OwnRow& own, Rows from, int index) const {
        EACH(chunk, CHUNKS) own[chunk] = index < length ? from.at(token(index), chunk) : Chunk{};
    }
};
