protoc = find_program('protoc-c')
proto_sources = []
proto_headers = []
foreach name : [
  'state',
  'control',
  'stream',
  'manifest',
  'metrics',
  'usage',
]
  generated = custom_target(name + '.pb-c', input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc, '--proto_path', meson.current_source_dir(), '--c_out', '@OUTDIR@',
              meson.current_source_dir() / name + '.proto'])
  proto_sources += generated
  proto_headers += generated[1]
endforeach

proto_dep = declare_dependency(
  link_with: static_library('proto', proto_sources, dependencies: protobuf),
  sources: proto_headers, include_directories: include_directories('.'), dependencies: protobuf)
