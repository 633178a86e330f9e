// The process of one section, which run.js starts. The servers that it has started end with it.
import { SECTIONS } from './sections.js';
import { startRedis } from './support/processes.js';
import { keptDisturbed } from './support/steal.js';

for (const event of ['SIGINT', 'SIGTERM', 'disconnect']) process.on(event, () => process.exit(1));

const [name, flags] = process.argv.slice(2);
const { [name]: measure } = await import(`./${SECTIONS[name].file}`);
const { text, images } = await measure(await startRedis(), JSON.parse(flags));
process.send({ text, images, isDisturbed: keptDisturbed() }, () => process.exit());
