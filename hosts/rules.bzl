"""Rules that package the library for its hosts."""

def _cc_headers_impl(ctx):
    contexts = [library[CcInfo].compilation_context for library in ctx.attr.of]
    return [CcInfo(compilation_context = cc_common.merge_compilation_contexts(compilation_contexts = contexts))]

cc_headers = rule(
    doc = "Libraries' headers without their code, for linking against a shared library instead.",
    implementation = _cc_headers_impl,
    attrs = {"of": attr.label_list(providers = [CcInfo])},
)

def _link_tree_impl(ctx):
    paths = {file.short_path[len(ctx.label.package) + 1:]: file for file in ctx.files.srcs}
    paths.update({path: target.files.to_list()[0] for target, path in ctx.attr.placed.items()})
    links = []
    for path, file in paths.items():
        links.append(ctx.actions.declare_file(ctx.attr.folder + "/" + path))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links))]

link_tree = rule(
    doc = "A folder of links that brings sources and built files together.",
    implementation = _link_tree_impl,
    attrs = {
        "folder": attr.string(mandatory = True),
        "placed": attr.label_keyed_string_dict(allow_files = True, doc = "Files and their paths."),
        "srcs": attr.label_list(allow_files = True, doc = "Keep their paths within the package."),
    },
)
