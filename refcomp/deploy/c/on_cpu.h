/* Follows a graph's table on the CPU. The model defines `graph`, `weights`, `kernels`,
   `messages`, INPUTS, OUTPUTS, BLOCKS and MOST_ARGUMENTS. */

static char *blocks[BLOCKS];
static bool is_loaded;

static const char *load(const char *folder)
{
    const char *failure;
    if ((failure = load_contents(folder, &graph)) || (failure = load_contents(folder, &weights)))
        return failure;
    const int64_t *sizes = (const int64_t *)graph.data + 1;
    blocks[0] = (char *)weights.data;
    for (int number = 1 + INPUTS + OUTPUTS; number < BLOCKS; number++) {
        if (!blocks[number] && (uint64_t)sizes[number] < SIZE_MAX)
            blocks[number] = malloc(sizes[number] + 1);
        if (!blocks[number]) return "out of memory";
    }
    is_loaded = true;
    return NULL;
}

static const char *run(const void *const *inputs, void *const *outputs)
{
    if (!is_loaded) return "the model has not been loaded";
    for (int number = 0; number < INPUTS; number++) blocks[1 + number] = (char *)inputs[number];
    for (int number = 0; number < OUTPUTS; number++) blocks[1 + INPUTS + number] = outputs[number];
    for (const int64_t *step = (const int64_t *)graph.data + 1 + BLOCKS; *step != END;) {
        if (*step == COPY) {
            if (step[5]) memcpy(blocks[step[1]] + step[2], blocks[step[3]] + step[4], step[5]);
            step += 6;
            continue;
        }
        rc_slot slots[MOST_ARGUMENTS];
        const int64_t *place = step + 4;
        for (int at = 0; at < step[3]; at++, place += 2) slots[at].output = blocks[place[0]] + place[1];
        const int32_t status = kernels[step[1]](slots, NULL);
        if (status) return status < 0 ? "out of memory" : messages[step[2] + status - 1];
        step = place;
    }
    return NULL;
}
