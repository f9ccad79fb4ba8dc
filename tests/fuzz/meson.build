# Each NAME.c is a libFuzzer target, listed here with what it depends on. It may have a NAME.dict,
# and first inputs in seeds/NAME/.
fuzzers = {
  'address': [link_dep],
  'apply': [cli_dep],
  'blockdir': [store_dep],
  'gguf': [llama_dep],
  'grammar': [engine_dep],
  'link': [link_dep],
  'manifest': [checkpoint_dep],
  'resp': [resp_dep],
  'ring': [link_dep],
  'skv1': [block_dep],
  'stream': bus_needs,
  'text': [frontend_dep],
}

# scripts/fuzz.sh sets the flag. Other builds only compile the targets, which keeps them current.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
targets = []
foreach name, needs : fuzzers
  if fuzzing
    targets += executable('fuzz-' + name, name + '.c', dependencies: needs,
                          link_args: '-fsanitize=fuzzer')
  else
    targets += static_library('fuzz-' + name, name + '.c', dependencies: needs)
  endif
endforeach
alias_target('fuzzers', targets)
