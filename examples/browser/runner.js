// Runs the kernels of an `anygemm export` folder from its manifest. It knows none of them by name.

const FUNCTIONS = {
  ceil_div: (value, step) => Math.ceil(value / step),
  round_up: (value, step) => Math.ceil(value / step) * step,
};

/** The value of one of the manifest's formulas. */
export function evaluate(formula, values) {
  const tokens = formula.match(/\w+|\S/g);
  const takes = (token) => tokens[0] === token && tokens.shift();
  const expect = (token) => takes(token) || fail();
  const fail = () => {
    throw new Error(`cannot evaluate ${formula}`);
  };
  function sum() {
    let total = product();
    while (takes("+")) total += product();
    return total;
  }
  function product() {
    let total = factor();
    while (takes("*")) total *= factor();
    return total;
  }
  function factor() {
    const token = tokens.shift();
    if (/^\d+$/.test(token)) return Number(token);
    if (Object.hasOwn(values, token)) return values[token];
    if (token === "(") return [sum(), expect(")")][0];
    if (!Object.hasOwn(FUNCTIONS, token)) fail();
    const [, first, , second] = [expect("("), sum(), expect(","), sum(), expect(")")];
    return FUNCTIONS[token](first, second);
  }
  const result = sum();
  return tokens.length ? fail() : result;
}

/** Where each element of an input or of the output lies in its buffer, in row-major order. */
function positions({ shape, strides }, values) {
  let found = [0];
  shape.forEach((size, axis) => {
    const [length, stride] = [size, strides[axis]].map((it) => evaluate(it, values));
    found = found.flatMap((start) => Array.from({ length }, (_, at) => start + at * stride));
  });
  return found;
}

const words = (dtype) => (dtype === "float32" ? Uint32Array : Uint16Array);

/** The same as `anygemm.digest`. */
export async function digest(elements) {
  const bytes = new Uint8Array(await crypto.subtle.digest("SHA-256", elements));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Product {
  /** `folder` is a URL that ends in a slash. */
  static async load(folder) {
    const self = new Product();
    self.folder = folder;
    const manifest = (self.manifest = await (await self.fetch("manifest.json")).json());
    if (manifest.format !== "anygemm-export" || manifest.version !== 1) {
      throw new Error(`${folder} is not an export of version 1`);
    }
    const adapter = await navigator.gpu?.requestAdapter();
    if (!adapter) throw new Error("this browser has no WebGPU");
    for (const feature of manifest.language_features) {
      if (!navigator.gpu.wgslLanguageFeatures.has(feature)) throw new Error(`WGSL lacks ${feature}`);
    }
    self.device = await adapter.requestDevice({ requiredLimits: manifest.limits });
    self.pipelines = await Promise.all(manifest.launches.map((it) => self.compile(it)));

    // A shortcut is used only if this browser's compiler has kept its arithmetic as written.
    self.shortcuts = true;
    if (manifest.probe) {
      const found = await digest(await self.runSample(manifest.probe));
      self.shortcuts = found === manifest.probe.expected.digest;
    }
    return self;
  }

  async fetch(name) {
    const response = await fetch(new URL(name, this.folder));
    if (!response.ok) throw new Error(`${response.url}: ${response.status}`);
    return response;
  }

  async compile({ shader, entry_point }) {
    const module = this.device.createShaderModule({ code: await (await this.fetch(shader)).text() });
    const error = (await module.getCompilationInfo()).messages.find((it) => it.type === "error");
    if (error) throw new Error(`${shader}:${error.lineNum}: ${error.message}`);
    const compute = { module, entryPoint: entry_point };
    return this.device.createComputePipelineAsync({ layout: "auto", compute });
  }

  /** An input's buffer, from a typed array of its elements in row-major order. */
  layOut(name, elements, values) {
    const buffer = this.manifest.buffers[name];
    const Words = words(buffer.dtype);
    const from = new Words(elements.buffer, elements.byteOffset, elements.length);
    const to = new Words(new ArrayBuffer(evaluate(buffer.bytes, values)));
    positions(buffer, values).forEach((position, at) => (to[position] = from[at]));
    return to.buffer;
  }

  async runSample({ values, inputs }) {
    const contents = {};
    for (const [name, file] of Object.entries(inputs)) {
      contents[name] = await (await this.fetch(file)).arrayBuffer();
    }
    return this.run(values, contents);
  }

  /** The bits of the output's elements in row-major order, given each input's buffer. */
  async run(values, inputs) {
    const { device, manifest } = this;
    if (values.k > manifest.largest_k) throw new Error(`k is over ${manifest.largest_k}`);
    const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const made = [];
    const create = (size, usage, contents) => {
      made.push(device.createBuffer({ size, usage: usage | COPY_DST }));
      if (contents) device.queue.writeBuffer(made.at(-1), 0, contents);
      return made.at(-1);
    };

    device.pushErrorScope("validation");
    const buffers = {};
    for (const [name, { use, bytes }] of Object.entries(manifest.buffers)) {
      const size = evaluate(bytes, values);
      // Without the shortcut every flag stays set, and the integer kernel computes every tile.
      const contents = use === "flags" ? new Uint32Array(size / 4).fill(1) : inputs[name];
      buffers[name] = create(size, STORAGE | COPY_SRC, contents);
    }
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    manifest.launches.forEach((launch, at) => {
      if (launch.shortcut && !this.shortcuts) return;
      const block = new DataView(new ArrayBuffer(4 * manifest.parameters.length));
      for (const { name, offset, type } of manifest.parameters) {
        const value = evaluate(launch.parameters[name] ?? "0", values);
        block[type === "f32" ? "setFloat32" : "setUint32"](offset, value, true);
      }
      const bound = { ...buffers, parameters: create(block.byteLength, UNIFORM, block) };
      const entries = launch.bindings.map(({ binding, buffer }) => ({
        binding,
        resource: { buffer: bound[buffer] },
      }));
      const pipeline = this.pipelines[at];
      const groups = evaluate(launch.groups, values);
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(...launch.dispatch.map((it) => evaluate(it, { groups })));
    });
    pass.end();
    const staging = create(buffers.out.size, MAP_READ);
    encoder.copyBufferToBuffer(buffers.out, 0, staging, 0, staging.size);
    device.queue.submit([encoder.finish()]);

    try {
      const error = await device.popErrorScope();
      if (error) throw new Error(error.message);
      await staging.mapAsync(GPUMapMode.READ);
      const Words = words(manifest.buffers.out.dtype);
      const stored = new Words(staging.getMappedRange());
      return Words.from(positions(manifest.buffers.out, values), (position) => stored[position]);
    } finally {
      made.forEach((buffer) => buffer.destroy());
    }
  }
}
